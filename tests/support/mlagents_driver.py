"""Drives a player with Unity's own mlagents-envs, under Python 3.10, and writes what that saw.

mlagents_driver.py PLAN OUT, both JSON files.
"""

import json
import sys
from pathlib import Path

import grpc
import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import (
    EngineConfig,
    EngineConfigurationChannel,
)
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel


def loopback_server(*arguments, make=grpc.server, **options):
    """mlagents-envs would listen on every interface."""
    server = make(*arguments, **options)
    bind = server.add_insecure_port
    server.add_insecure_port = lambda address: bind("127.0.0.1:" + address.rpartition(":")[2])
    return server


def seen(env):
    """By behaviour, id and whether it is done."""
    rows = {}
    for name in env.behavior_specs:
        for done, steps in enumerate(env.get_steps(name)):
            for number in steps:
                step = steps[number]
                masks = None if done else np.concatenate(step.action_mask).tolist()
                rows[f"{name} {number} {bool(done)}"] = {
                    "sensors": [sensor.tolist() for sensor in step.obs],
                    "reward": float(step.reward) + float(step.group_reward),
                    "interrupted": bool(done and step.interrupted),
                    "forbidden": masks,
                }
    return rows


def main(plan, out):
    grpc.server = loopback_server
    engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
    stats, history = StatsSideChannel(), []
    engine.set_configuration(EngineConfig(84, 84, 5, 20, -1, 60))  # The defaults of its trainer.
    env = UnityEnvironment(side_channels=[engine, parameters, stats], **plan["launch"])
    try:
        for step in plan["steps"]:
            for method, *arguments in step["parameters"]:
                getattr(parameters, method)(*arguments)
            for name, number, continuous, discrete in step["actions"] or ():
                action = ActionTuple(np.array([continuous], np.float32), np.array([discrete]))
                env.set_action_for_agent(name, number, action)
            env.reset() if step["actions"] is None else env.step()
            recorded = stats.get_and_reset_stats().items()
            history.append((seen(env), {k: [value for value, _ in v] for k, v in recorded}))
    finally:
        env.close()
    out.write_text(json.dumps(history))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
