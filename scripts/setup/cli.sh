# shellcheck shell=bash
# For the binary's tests: the metrics' checker, the client programs and the soak's store.
need promtool prometheus
need python3 python3
need node nodejs
need redis-server redis-server
