"""A stand-in for a Unity build: a small scene behind the player's side of ML-Agents' protocol.

It shares no code with Rollcast, not even protobuf's. As in Unity, an agent keeps its id, begins its
next episode the moment that one ends, and reads the environment's parameters then.

- A Gunner decides at every tick. It earns up to 1 for aiming at a target and picking a key, one of
  which is forbidden. Its group earns 0.25 for the right stance. Its time is up after four.
- A Spotter decides when it feels like it, and earns 1 for naming the colour that its camera shows.
  It is done after three.

The parameter `shift` turns which key and which name are right, and `reach` bounds the target.
"""

import argparse
import json
import os
import random
import signal
import struct
import sys
import threading
import uuid
import zlib
from pathlib import Path

import grpc

ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
HEIGHT, WIDTH = 6, 8


def varint(number):
    number, out = number % 2**64, b""
    while number > 127:
        number, out = number >> 7, out + bytes([number & 127 | 128])
    return out + bytes([number])


def field(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = b"".join(map(varint, value)) if isinstance(value, list) else value
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def take_varint(stream):
    number = shift = 0
    for byte in stream:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            return number
    return None


def fields(message, number):
    """Every value of one field."""
    stream, found = iter(message), []
    while (tag := take_varint(stream)) is not None:
        value = 4 if tag & 7 == 5 else take_varint(stream)
        if tag & 7:
            value = bytes(next(stream) for _ in range(value))
        found += [value] * (tag >> 3 == number)
    return found


def get(message, *path, default=b""):
    for number in path:
        if not (found := fields(message, number)):
            return default
        message = found[-1]
    return message


def png(planes):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(
        bytes([0, *(plane[y * WIDTH + x] for x in range(WIDTH) for plane in planes)])
        for y in range(HEIGHT)
    )
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def floats(values, *shape):
    data = field(1, struct.pack(f"<{len(values)}f", *values))
    return field(1, list(shape or [len(values)])) + field(4, data)


class Agent:
    def __init__(self, scene, number, team):
        self.scene, self.id, self.chance = scene, number, scene.chance
        self.group = 1 + team
        self.behaviour = f"{type(self).__name__}?team={team}"
        self.reward = self.group_reward = 0.0

    def begin(self):
        self.decisions, self.shift = 0, int(self.scene.parameter("shift", 0))
        self.reach = self.scene.parameter("reach", 0.5)
        self.pose()

    def entry(self, done=False):
        entry = field(7, self.reward) + field(10, self.id) + field(14, self.group)
        entry += field(15, self.group_reward)
        entry += field(8, done) + field(9, done and self.interrupted) + field(11, self.mask())
        self.reward = self.group_reward = 0.0
        return entry + b"".join(field(13, sensor) for sensor in self.sensors())

    def act(self, continuous, discrete):
        self.earn(continuous, discrete)
        self.decisions += 1
        self.pose()
        if self.decisions == self.lifetime:
            self.scene.send(self, done=True)
            self.scene.stat(f"{type(self).__name__}/Shift", self.shift, how=1)
            self.scene.stat("Episodes", 1, how=2)
            self.begin()


class Gunner(Agent):
    lifetime, interrupted, continuous, branches = 4, True, 1, (3, 2)

    def wants_decision(self):
        return True

    def pose(self):
        self.target = self.chance.uniform(-self.reach, self.reach)
        self.lock = self.chance.randrange(3)
        self.key = (self.lock + self.shift) % 3
        self.jammed = (self.key + self.chance.randint(1, 2)) % 3

    def mask(self):
        return [key == self.jammed for key in range(3)] + [False, False]

    def sensors(self):
        yield floats([self.target])
        yield floats([float(self.lock == key) for key in range(3)])

    def earn(self, continuous, discrete):
        (aim,), (key, stance) = continuous, discrete
        if key == self.jammed or not -1 <= aim <= 1:
            sys.exit(f"Gunner {self.id} got a forbidden action")
        self.reward += (1 - abs(aim - self.target)) / 2 + (key == self.key) / 2
        self.group_reward += (stance == (self.target > 0)) / 4
        self.scene.stat("Gunner/Miss", abs(aim - self.target), how=0)


class Spotter(Agent):
    lifetime, interrupted, continuous, branches = 3, False, 0, (3,)

    def wants_decision(self):
        return self.scene.ticks > 1 and self.chance.random() < 0.5

    def pose(self):
        self.colour = self.chance.randrange(3)

    def mask(self):
        return []

    def sensors(self):
        old, points = self.scene.options.old, HEIGHT * WIDTH

        def picture(channels, planes, mapping):
            shape = [HEIGHT, WIDTH, channels] if old else [channels, HEIGHT, WIDTH]
            pngs = b"".join(png(planes[at : at + 3]) for at in range(0, len(planes), 3))
            return field(1, shape) + field(2, 1) + field(3, pngs) + field(5, mapping)

        def noise(planes):
            return [self.chance.randbytes(points) for _ in range(planes)]

        lit = [
            [byte % 50 + 200 * (colour == self.colour) for byte in plane]
            for colour, plane in enumerate(noise(3))
        ]
        yield picture(3, lit, [])
        if self.scene.options.all_sensors:
            yield picture(1, noise(3), [])
            yield picture(2, noise(6), [0, 0, 0, 1, 1, 1])
            yield picture(4, noise(6), [0, 1, 2, 3, -1, -1])
            yield picture(5, noise(6), [])
            grid = [[self.chance.random() for _ in range(points)] for _ in range(2)]
            if old:
                yield floats(
                    [plane[at] for at in range(points) for plane in grid], HEIGHT, WIDTH, 2
                )
            else:
                yield floats(grid[0] + grid[1], 2, HEIGHT, WIDTH)
            for rows in range(1, 7):
                yield floats([self.chance.random() for _ in range(2 * rows)], rows, 2)

    def earn(self, continuous, discrete):
        self.reward += float(discrete == [(self.colour + self.shift) % 3])


class Scene:
    def __init__(self, options):
        self.options, self.parameters, self.introduced = options, {}, set()
        self.entries, self.asking, self.outgoing = {}, {}, b""
        channel = grpc.insecure_channel(f"localhost:{options.mlagents_port}")
        self.call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

    def note(self, **facts):
        """Tests read what the player was told."""
        if self.options.notes:
            with Path(self.options.notes, f"{os.getpid()}.jsonl").open("a") as file:
                print(json.dumps(facts), file=file)

    def exchange(self, output, status=200):
        reply = self.call(field(1, field(1, status)) + field(2, output))
        if get(reply, 1, 1) != 200 or get(reply, 3, 1, 4) == 2:
            self.note(quit=True)
            sys.exit()
        return get(reply, 3)

    def parameter(self, name, default):
        return self.parameters.get(name, lambda: default)()

    def stat(self, name, value, how):
        payload = struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), value, how)
        self.outgoing += STATS.bytes_le + struct.pack("<i", len(payload)) + payload

    def read_side_channels(self, data):
        while data:
            (length,) = struct.unpack("<i", data[16:20])
            channel, payload = uuid.UUID(bytes_le=data[:16]), data[20 : 20 + length]
            data = data[20 + length :]
            if channel == ENGINE:
                form = {0: "<iii", 2: "<if"}.get(payload[0], "<ii")
                self.note(engine=struct.unpack(form, payload))
            elif channel == PARAMETERS:
                end = 4 + struct.unpack("<i", payload[:4])[0]
                self.set_parameter(payload[4:end].decode("ascii"), payload[end:])

    def set_parameter(self, name, data):
        if not data[0]:
            (value,) = struct.unpack("<f", data[4:])
            self.parameters[name] = lambda: value
            return self.note(parameter=name, value=value)
        seed, kind, count = struct.unpack("<iii", data[4:16])
        numbers = struct.unpack(f"<{count}f", data[16:]) if kind == 2 else None
        numbers, chance = numbers or struct.unpack("<ff", data[12:]), random.Random(seed)
        pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
        draw = chance.gauss if kind == 1 else chance.uniform
        self.parameters[name] = lambda: draw(*chance.choice(pairs))
        return self.note(parameter=name, seed=seed, kind=kind, value=numbers)

    def send(self, agent, done):
        self.entries.setdefault(agent.behaviour, []).append(agent.entry(done))
        if not done:
            self.asking.setdefault(agent.behaviour, []).append(agent)

    def report(self):
        listed = introduction = b""
        for name, agent in {agent.behaviour: agent for agent in self.agents}.items():
            entries = b"".join(field(1, entry) for entry in self.entries.get(name, []))
            listed += field(2, field(1, name) + field(2, entries))
            if entries and name not in self.introduced:
                self.introduced.add(name)
                branches = list(agent.branches)
                sizes = field(1, agent.continuous) + field(2, len(branches)) + field(3, branches)
                old = self.options.old and not agent.continuous
                sizes = field(3, branches) if old else field(9, sizes)
                introduction += field(5, field(7, name) + field(8, True) + sizes)
        # A project's own side channel, which a trainer must pass over.
        own = uuid.UUID(int=7).bytes_le + struct.pack("<ii", 4, 0) if self.ticks == 1 else b""
        report = field(1, listed + field(3, own + self.outgoing))
        self.entries, self.outgoing = {}, b""
        return report + (field(2, introduction) if introduction else b"")

    def obey(self, orders):
        self.read_side_channels(get(orders, 5))
        asking, self.asking = self.asking, {}
        if get(orders, 4) == 1:
            self.note(reset=True)
            self.ticks = 0
            for agent in self.agents:
                agent.begin()
            return
        given = {get(pair, 1).decode(): fields(get(pair, 2), 1) for pair in fields(orders, 1)}
        for name, agents in asking.items():
            for agent, action in zip(agents, given[name], strict=True):
                continuous = struct.unpack(f"<{agent.continuous}f", get(action, 6))
                discrete = list(get(action, 7))
                if self.options.note_actions:
                    both = struct.unpack(f"<{len(continuous) + len(discrete)}f", get(action, 1))
                    self.note(agent=agent.id, action=[continuous, discrete, both])
                agent.act(continuous, discrete)

    def misbehave(self):
        """Only the first player of a test does, so that the one after it can carry on."""
        if self.ticks != self.options.fail_at or len(os.listdir(self.options.notes)) > 1:  # noqa: PTH208
            return
        self.note(failed=self.options.fail)
        print("NullReferenceException: the stand-in gives up", flush=True)
        if self.options.fail == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.options.fail == "stop":
            self.exchange(b"", status=400)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Event().wait()

    def play(self):
        options = self.options
        self.note(words=sys.argv[1:])
        package = options.package or ("2.0.1" if options.old else "3.0.0")
        versions = field(2, options.api) + field(7, package)
        able = b"".join(field(number, True) for number in range(1, 8))
        setup = get(self.exchange(field(2, field(1, "Academy") + versions + field(8, able))), 2)
        # As in Unity's source, where a late 1.0.x takes 0.16.1 to 0.20, and the last up to 0.25.
        trainer = tuple(map(int, get(setup, 3).decode().split(".")))
        if package.startswith("1.0.") and not (0, 16, 1) <= trainer < (0, 21):
            sys.exit("The trainer's version is not supported.")
        seed, areas = get(setup, 1, default=0), get(setup, 5, default=1)
        can = [number for number in (1, 2, 3, 4, 6, 7) if get(setup, 4, number)]
        self.note(seed=seed, areas=areas, api=get(setup, 2).decode(), can=can)
        self.chance = random.Random(seed)
        kinds = [(Gunner, 0), (Spotter, 0), (Gunner, 1), (Spotter, 0)] * areas
        self.agents = [kind(self, 10 + number, team) for number, (kind, team) in enumerate(kinds)]
        self.obey(get(self.exchange(b""), 1))
        while True:
            self.ticks += 1
            self.misbehave()
            for agent in self.agents:
                if agent.wants_decision():
                    self.send(agent, done=False)
            self.obey(get(self.exchange(self.report()), 1))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--mlagents-port", type=int, required=True)
    parser.add_argument("-logFile")
    for flag in ("-nographics", "-batchmode", "--all-sensors", "--note-actions"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--old", action="store_true", help="channels last, and no action spec")
    parser.add_argument("--api", default="1.5.0")
    parser.add_argument("--package", help="the version of com.unity.ml-agents")
    parser.add_argument("--notes", help="a folder")
    parser.add_argument("--fail", choices=["crash", "hang", "stop"])
    parser.add_argument("--fail-at", type=int, help="a tick")
    try:
        Scene(parser.parse_args()).play()
    except grpc.RpcError as error:
        sys.exit(f"The trainer has gone: {error.code().name}")


if __name__ == "__main__":
    main()
