# shellcheck shell=bash
# For the Python package: its test runner, and the frameworks and clients that it is tried with.
python_env python bindings/python/tests/requirements.txt
need redis-server redis-server
