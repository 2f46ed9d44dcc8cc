"""The actor's two loops. Each runs until the client raises."""

import time
from collections.abc import Sequence
from typing import NoReturn

from rollcast_actor.client import Client
from rollcast_actor.envs.group import EnvGroup
from rollcast_common.builder import UnrollBuilder
from rollcast_common.handshake import Assignment, Welcome
from rollcast_common.onnx_policy import OnnxPolicy
from rollcast_common.steps import Step

# How often to look for newer weights in the middle of an unroll. A look costs about 30 µs.
_POLL_SECONDS = 0.01


def run_central(
    client: Client, groups: Sequence[EnvGroup], first_steps: Sequence[Step]
) -> NoReturn:
    """Step whichever group has its actions, while the others wait for theirs."""
    for number, (envs, step) in enumerate(zip(groups, first_steps, strict=True)):
        client.send_step(number, step, envs.tally.take())
    while True:
        while not client.actions:
            client.receive()
        number, action = client.actions.popleft()
        envs = groups[number]
        client.send_step(number, envs.step(action), envs.tally.take())


def run_local(
    client: Client,
    envs: EnvGroup,
    step: Step,
    welcome: Welcome,
    assignment: Assignment,
    threads: int,
) -> NoReturn:
    """Collect an unroll for each credit, always acting with the newest weights at hand."""
    graph, contract = assignment.graph, assignment.contract
    assert graph is not None
    # Threads cost a small model more than they save it.
    policy = OnnxPolicy(graph, contract, threads if graph.constant_weights else 1)
    builder = UnrollBuilder(contract, assignment.unroll_length, envs.slots, welcome.noise_seed(0))
    builder.observe(step)
    credits, version, next_poll = client.credits[0], 0, 0.0
    while True:
        while not credits:
            client.receive()
        exploration, unroll = credits.popleft(), None
        while unroll is None:
            if (now := time.monotonic()) > next_poll:
                client.receive(timeout=0)
                next_poll = now + _POLL_SECONDS
            if snapshot := client.snapshots.pop(assignment.policy, None):
                policy.load(snapshot.weights)
                version = snapshot.version
            outputs = policy.act(builder.inputs(exploration))
            builder.record(outputs, version)
            unroll = builder.observe(envs.step(outputs))
        client.send_unroll(0, unroll, envs.tally.take())
