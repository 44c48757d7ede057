# shellcheck shell=bash
# The model APIs' Node clients, which need a later Node than Debian's.
conda_env node-22 nodejs=22
PATH="$TIDEGATE_TEST_TOOLS/node-22/bin:$PATH" node_env crates/tidegate-cli/tests/cli/proxy/clients
