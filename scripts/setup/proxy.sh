# shellcheck shell=bash
need curl curl
python_env proxy crates/tidegate-cli/tests/cli/proxy/clients/requirements.txt
