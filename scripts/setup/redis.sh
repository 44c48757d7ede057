# shellcheck shell=bash
need redis-server redis-server
need faketime faketime
