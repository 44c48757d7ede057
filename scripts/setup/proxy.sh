# shellcheck shell=bash
need curl curl
python_env proxy crates/tidegate-cli/tests/cli/proxy/clients/requirements.txt
need node nodejs
python_env servers crates/tidegate-cli/tests/cli/proxy/servers/requirements.txt
conda_env llama 'llama.cpp=9222=cpu*'
# It gives one process a hosts file of its own.
ldconfig -p | grep libnss_wrapper >/dev/null || apt_install libnss-wrapper
