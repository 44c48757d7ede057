# shellcheck shell=bash
# The JavaScript linters, and the browser in which the lab and the dashboard are tested.
need node nodejs
need chromium chromium
node_env .
