"""Calls the counting server on a port from four threads, through Redis, until told to stop."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import tidegate

gate = tidegate.Gate("shared", limit=4, policy="block", redis=sys.argv[2])


def call_until_stopped(_):
    while True:
        with gate, socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
            server.sendall(b"p")
            if server.recv(1) != b"+":
                return


with ThreadPoolExecutor(4) as threads:
    list(threads.map(call_until_stopped, range(4)))
