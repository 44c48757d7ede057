"""A gRPC echo server (`serve`), or a client that calls the given address in each way."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def refuse(_request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such tide")


def ponder(request, _context):
    """Silent for long enough that pings to check the connection would have had it cut."""
    time.sleep(22)
    return request


def server():
    methods = {
        "Once": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Each": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
        "Slow": grpc.unary_unary_rpc_method_handler(ponder),
        "Never": grpc.unary_unary_rpc_method_handler(refuse),
    }
    handlers = [grpc.method_handlers_generic_handler("Echo", methods)]
    running = grpc.server(ThreadPoolExecutor(4), handlers)
    port = running.add_insecure_port("127.0.0.1:0")
    running.start()
    print(f"echo listening on http://127.0.0.1:{port}", file=sys.stderr, flush=True)
    running.wait_for_termination()


def client(address):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        print(len(channel.unary_unary("/Echo/Once")(bytes(1_000_000), timeout=30)))
        print(list(channel.stream_stream("/Echo/Each")(iter([b"low", b"high"]))))
        print(channel.unary_unary("/Echo/Slow")(b"tide"))
        try:
            channel.unary_unary("/Echo/Never")(b"")
        except grpc.RpcError as error:
            print(error.code().name, error.details())


if sys.argv[1] == "serve":
    server()
else:
    client(sys.argv[1])
