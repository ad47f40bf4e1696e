from quart import Quart, request, send_file, websocket

app = Quart(__name__)


@app.while_serving
async def lifespan():
    print("app started")
    yield
    print("app stopped")


@app.post("/echo")
async def echo():
    return await request.get_json(), 201


@app.get("/stream")
async def stream():
    async def words():
        for word in ("one ", "two ", "three"):
            yield word

    return words()


@app.get("/file")
async def file():
    return await send_file(__file__)


@app.websocket("/shout")
async def shout():
    while True:
        await websocket.send((await websocket.receive()).upper())
