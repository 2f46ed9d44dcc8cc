"""A TCP proxy on loopback that delays each direction by half a round trip. For scale.py.

python delay.py PORT TARGET_PORT ROUND_TRIP_SECONDS
"""

import asyncio
import contextlib
import sys


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    travelling: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (parcel := await travelling.get())[1]:
            await asyncio.sleep(parcel[0] - loop.time())
            writer.write(parcel[1])
        writer.close()

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            travelling.put_nowait((loop.time() + delay, data))
    travelling.put_nowait((0, b""))
    await delivering


async def main(port: int, target: int, round_trip: float) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            back, onward = await asyncio.open_connection("127.0.0.1", target)
            half = round_trip / 2
            await asyncio.gather(carry(reader, onward, half), carry(back, writer, half))

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
