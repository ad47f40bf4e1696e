from litestar import Litestar, get, post, websocket_listener
from litestar.config.compression import CompressionConfig
from litestar.response import File, Stream


@post("/echo")
async def echo(data: dict[str, int]) -> dict[str, int]:
    return data


@get("/stream")
async def stream() -> Stream:
    return Stream(iter(["one ", "two ", "three"]))


@get("/file", sync_to_thread=True)
def file() -> File:
    return File(__file__)


@websocket_listener("/shout")
async def shout(data: str) -> str:
    return data.upper()


app = Litestar(
    [echo, stream, file, shout],
    compression_config=CompressionConfig("gzip"),
    on_startup=[lambda: print("app started")],
    on_shutdown=[lambda: print("app stopped")],
)
