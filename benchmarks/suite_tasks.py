"""The tasks on which the defaults are judged. Nothing may be tuned on those in `CHECKING`.

Good scores are PPO's in rl-baselines3-zoo's benchmark.md, on earlier versions of the envs, unless
a comment says otherwise. Most of them were reached with tuned settings and more steps.
"""

from pathlib import Path
from typing import NamedTuple

import gymnasium as gym

from rollcast_actor.adapters.registry import find_env

OWN = f"{Path(__file__).resolve().with_name('suite_envs.py')}:"
MOST_EPISODE_STEPS = 5000


class Task(NamedTuple):
    family: str
    env: str
    steps: int
    good: float | None
    """None stands for the score of the env's own `expert`."""
    episodes: int = 30

    @property
    def needs_memory(self) -> bool:
        """Both trainers are told so, since nothing in the spaces shows it."""
        return self.family == "memory"

    def make(self) -> gym.Env:
        found = find_env(self.env)
        return found() if callable(found) else gym.make(found)


TUNING = {
    "pendulum": Task("classic", "Pendulum-v1", 150_000, -172, 100),
    "acrobot": Task("classic", "Acrobot-v1", 150_000, -73.5),
    "mountaincar-continuous": Task("classic", "MountainCarContinuous-v0", 150_000, 88.3),
    "lunarlander": Task("box2d", "LunarLander-v3", 500_000, 242),
    "bipedalwalker": Task("box2d", "BipedalWalker-v3", 500_000, 213, 10),
    "halfcheetah": Task("mujoco", "HalfCheetah-v5", 400_000, 4800, 5),  # Gymnasium's threshold
    "hopper": Task("mujoco", "Hopper-v5", 400_000, 2410, 10),
    "swimmer": Task("mujoco", "Swimmer-v5", 300_000, 282, 5),
    "reacher": Task("mujoco", "Reacher-v5", 200_000, -3.75, 100),  # Gymnasium's threshold
    "doorkey": Task("grids", "MiniGrid-DoorKey-5x5-v0", 150_000, 0.96),
    "frozenlake": Task("grids", "FrozenLake8x8-v1", 300_000, 0.85, 200),  # Gymnasium's threshold
    "breakout": Task("pictures", "MinAtar/Breakout-v1", 1_000_000, 28),  # gymnax, at 10M steps
    "catch": Task("pictures", OWN + "Catch", 100_000, None, 200),
    "cartpole-memory": Task("memory", OWN + "without_velocities", 200_000, 500),
    "repeat-previous": Task("memory", "popgym-RepeatPreviousEasy-v0", 300_000, 1),  # the maximum
    "boiler": Task("own", OWN + "Boiler", 200_000, None, 100),
    "assignment": Task("own", OWN + "Assignment", 200_000, None, 500),
    "gearbox": Task("own", OWN + "Gearbox", 200_000, None, 100),
    # The rest were checking tasks, nine at a time, until their scores led to changes.
    "mountaincar": Task("classic", "MountainCar-v0", 300_000, -110),
    "lunarlander-continuous": Task("box2d", "LunarLanderContinuous-v3", 400_000, 271),
    # Gymnasium's threshold
    "double-pendulum": Task("mujoco", "InvertedDoublePendulum-v5", 150_000, 9100),
    "walker": Task("mujoco", "Walker2d-v5", 600_000, 3479, 10),
    "taxi": Task("grids", "Taxi-v4", 300_000, 8, 200),  # Gymnasium's threshold
    "freeway": Task("pictures", "MinAtar/Freeway-v1", 500_000, 58, 5),  # gymnax, at 10M steps
    "repeat-first": Task("memory", "popgym-RepeatFirstEasy-v0", 200_000, 1),  # the maximum
    "battery": Task("own", OWN + "Battery", 300_000, None, 3),
    "golf": Task("own", OWN + "Golf", 150_000, None, 500),
    "inverted-pendulum": Task("classic", "InvertedPendulum-v5", 40_000, 950),  # Gymnasium's
    "windy-lander": Task("box2d", OWN + "windy_lander", 300_000, 200),  # Gymnasium's threshold
    "ant": Task("mujoco", "Ant-v5", 300_000, 1327, 10),
    "pusher": Task("mujoco", "Pusher-v5", 200_000, -30.35),  # CleanRL's PPO, at 8M steps
    "unlock": Task("grids", "MiniGrid-Unlock-v0", 150_000, 0.963),
    "space-invaders": Task("pictures", "MinAtar/SpaceInvaders-v1", 300_000, 131),  # gymnax, at 10M
    # The maximum
    "noisy-cartpole": Task("memory", "popgym-NoisyPositionOnlyCartPoleEasy-v0", 50_000, 1),
    "warehouse": Task("own", OWN + "Warehouse", 150_000, None, 3),
    "drone": Task("own", OWN + "Drone", 150_000, None, 100),
}
CHECKING = {
    "blackjack": Task("classic", OWN + "Blackjack", 50_000, None, 10_000),
    # Gymnasium's threshold
    "windy-continuous-lander": Task("box2d", OWN + "windy_continuous_lander", 300_000, 200),
    "humanoid": Task("mujoco", "Humanoid-v5", 200_000, 588),  # CleanRL's PPO, at 8M steps
    "humanoid-standup": Task("mujoco", "HumanoidStandup-v5", 100_000, 109_118, 5),  # The same
    "key-corridor": Task("grids", "MiniGrid-KeyCorridorS3R1-v0", 150_000, 0.949),
    "asterix": Task("pictures", "MinAtar/Asterix-v1", 200_000, 15),  # gymnax, at 10M steps
    "velocity-cartpole": Task("memory", "popgym-VelocityOnlyCartpoleEasy-v0", 40_000, 1),  # maximum
    "dispatch": Task("own", OWN + "Dispatch", 100_000, None, 3),
    "furnace": Task("own", OWN + "Furnace", 100_000, None, 100),
}
TASKS = TUNING | CHECKING
