# shellcheck shell=bash
python_env mcp-2 crates/tidegate-cli/tests/mcp-peers/requirements-2.txt
python_env mcp-1 crates/tidegate-cli/tests/mcp-peers/requirements-1.txt
node_env crates/tidegate-cli/tests/mcp-peers
# The conformance suite needs a later Node than Debian's.
conda_env node-22 nodejs=22
node_env crates/tidegate-cli/tests/mcp-conformance
