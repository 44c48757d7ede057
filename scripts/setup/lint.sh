# shellcheck shell=bash
need shellcheck shellcheck
python_env lint scripts/setup/lint.txt
