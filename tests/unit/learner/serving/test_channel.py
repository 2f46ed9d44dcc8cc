"""The channel between the serving thread and the training thread."""

import asyncio

from rollcast_common.data.steps import Episodes
from rollcast_learner.serving.messages import (
    ActorDied,
    Channel,
    EpisodesEnded,
    EvaluationFinished,
)


def test_commands_arrive_in_order_from_before_and_after_the_listener_starts():
    channel, commands = Channel(), [ActorDied(str(i), "", restarted=False) for i in range(3)]

    async def listen():
        heard = asyncio.Queue()
        channel.listen(heard.put_nowait)
        await asyncio.to_thread(channel.send, commands[2])
        return [await asyncio.wait_for(heard.get(), 30) for _ in commands]

    channel.send(commands[0])
    channel.send(commands[1])
    assert asyncio.run(listen()) == commands


def test_episodes_are_taken_once_and_are_no_event():
    channel, ended = Channel(), EpisodesEnded(Episodes([1.0], [3]), actor=1, policy="default")
    channel.add_episodes(ended)
    channel.emit(EvaluationFinished(None))
    assert [channel.receive(timeout=0), channel.receive(timeout=0)] == [
        EvaluationFinished(None),
        None,
    ]
    assert (channel.take_episodes(), channel.take_episodes()) == ([ended], [])
