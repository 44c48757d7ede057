# shellcheck shell=bash
need shellcheck shellcheck
