"""Serves and calls the gRPC services of proto/.

They are compiled into a private descriptor pool, so that they cannot clash with the agent's generated code.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message_factory import GetMessageClass
from grpc_tools import protoc


def _compile() -> descriptor_pool.DescriptorPool:
    folder = Path(__file__).with_name("proto")
    names = [p.name for p in folder.glob("*.proto")]
    with tempfile.NamedTemporaryFile() as out:
        if protoc.main(["protoc", f"-I{folder}", f"-o{out.name}", *names]):
            raise RuntimeError("protoc could not compile the bundled protos")
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(out.name).read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return pool


_POOL = _compile()


def messages(file: str) -> SimpleNamespace:
    """The message classes of one bundled proto file."""
    types = _POOL.FindFileByName(file).message_types_by_name
    return SimpleNamespace(**{name: GetMessageClass(d) for name, d in types.items()})


def serve(socket: Path, impl: object, *services: str) -> grpc.Server:
    """Serve `impl`'s methods on a unix socket; a method it lacks answers UNIMPLEMENTED."""
    server = grpc.server(ThreadPoolExecutor(64))
    for service in services:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for method in _POOL.FindServiceByName(service).methods:
            if func := getattr(impl, method.name, None):
                unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
                wrap = streaming if method.server_streaming else unary
                handlers[method.name] = wrap(
                    func,
                    GetMessageClass(method.input_type).FromString,
                    GetMessageClass(method.output_type).SerializeToString,
                )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    socket.unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server


def connect(socket: Path) -> grpc.Channel:
    """A channel that reconnects quickly and shares no back-off state with other channels."""
    options = {
        "grpc.default_authority": "localhost",
        "grpc.use_local_subchannel_pool": 1,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 100,
    }
    return grpc.insecure_channel(f"unix:{socket}", list(options.items()))


def stub(channel: grpc.Channel, service: str) -> SimpleNamespace:
    """Callables for the unary methods of a service."""
    return SimpleNamespace(
        **{
            m.name: channel.unary_unary(
                f"/{service}/{m.name}",
                GetMessageClass(m.input_type).SerializeToString,
                GetMessageClass(m.output_type).FromString,
            )
            for m in _POOL.FindServiceByName(service).methods
        }
    )
