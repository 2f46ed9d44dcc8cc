"""Rollcast: reinforcement learning with one learner and many light actors.

What this module exports is the public API, which docs/api.md describes. Its submodules and the
`rollcast_*` packages are internal.
"""

import ast
import functools
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

# To export a name, add one line here. It is imported on first use, so that neither
# `rollcast --help` nor an actor waits for torch.
if TYPE_CHECKING:
    from rollcast.evaluation import evaluate as evaluate
    from rollcast.evaluation import round_robin as round_robin
    from rollcast.hub import export_to_hub as export_to_hub
    from rollcast.playing.matches import CrossTable as CrossTable
    from rollcast.playing.results import Comparison as Comparison
    from rollcast.playing.results import Evaluation as Evaluation
    from rollcast.playing.results import Match as Match
    from rollcast.policy import Policy as Policy
    from rollcast.policy import load_policy as load_policy
    from rollcast.records.plotting import plot as plot
    from rollcast.records.tables import History as History
    from rollcast.records.tables import history as history
    from rollcast.training import train as train
    from rollcast_common.data.spaces import Spaces as Spaces
    from rollcast_common.data.unrolls import Unroll as Unroll
    from rollcast_common.errors import RollcastError as RollcastError
    from rollcast_common.errors import UsageError as UsageError
    from rollcast_common.user_code.callbacks import Callback as Callback
    from rollcast_common.user_code.callbacks import Episode as Episode
    from rollcast_common.user_code.callbacks import PolicySnapshot as PolicySnapshot
    from rollcast_common.user_code.callbacks import PolicyStore as PolicyStore
    from rollcast_common.user_code.callbacks import RunState as RunState
    from rollcast_learner.algorithms.a3c import A3C as A3C
    from rollcast_learner.algorithms.a3c import A3CConfig as A3CConfig
    from rollcast_learner.algorithms.base import Algorithm as Algorithm
    from rollcast_learner.algorithms.base import Diagnostics as Diagnostics
    from rollcast_learner.algorithms.bc import BC as BC
    from rollcast_learner.algorithms.bc import BCConfig as BCConfig
    from rollcast_learner.algorithms.config import AlgoConfig as AlgoConfig
    from rollcast_learner.algorithms.config import BootstrappingConfig as BootstrappingConfig
    from rollcast_learner.algorithms.ddpg import DDPG as DDPG
    from rollcast_learner.algorithms.ddpg import DDPGConfig as DDPGConfig
    from rollcast_learner.algorithms.dqn import DQN as DQN
    from rollcast_learner.algorithms.dqn import DQNConfig as DQNConfig
    from rollcast_learner.algorithms.impala import Impala as Impala
    from rollcast_learner.algorithms.impala import ImpalaConfig as ImpalaConfig
    from rollcast_learner.algorithms.nstep_q import NStepQ as NStepQ
    from rollcast_learner.algorithms.nstep_q import NStepQConfig as NStepQConfig
    from rollcast_learner.algorithms.poca import POCA as POCA
    from rollcast_learner.algorithms.poca import POCAConfig as POCAConfig
    from rollcast_learner.algorithms.ppo import PPO as PPO
    from rollcast_learner.algorithms.ppo import PPOConfig as PPOConfig
    from rollcast_learner.algorithms.q import Q as Q
    from rollcast_learner.algorithms.q import QConfig as QConfig
    from rollcast_learner.algorithms.r2d2 import R2D2 as R2D2
    from rollcast_learner.algorithms.r2d2 import R2D2Config as R2D2Config
    from rollcast_learner.algorithms.sac import SAC as SAC
    from rollcast_learner.algorithms.sac import SACConfig as SACConfig
    from rollcast_learner.algorithms.sarsa import Sarsa as Sarsa
    from rollcast_learner.algorithms.sarsa import SarsaConfig as SarsaConfig
    from rollcast_learner.algorithms.td3 import TD3 as TD3
    from rollcast_learner.algorithms.td3 import TD3Config as TD3Config
    from rollcast_learner.app.config.root import Config as Config
    from rollcast_learner.buffers.base import Buffer as Buffer
    from rollcast_learner.buffers.base import BufferSetup as BufferSetup
    from rollcast_learner.buffers.episodes import WholeEpisodes as WholeEpisodes
    from rollcast_learner.buffers.replay_config import ReplayConfig as ReplayConfig
    from rollcast_learner.buffers.unrolls import SequenceBuilder as SequenceBuilder
    from rollcast_learner.buffers.unrolls import episode_unroll as episode_unroll
    from rollcast_learner.buffers.unrolls import pack_unrolls as pack_unrolls
    from rollcast_learner.buffers.unrolls import unpack_unrolls as unpack_unrolls
    from rollcast_learner.core import collectives as collectives
    from rollcast_learner.core import losses as losses
    from rollcast_learner.core.batch import Batch as Batch
    from rollcast_learner.core.batch import Rows as Rows
    from rollcast_learner.core.batch import make_batch as make_batch
    from rollcast_learner.core.config.env import EnvConfig as EnvConfig
    from rollcast_learner.core.optimizer import Optimizer as Optimizer
    from rollcast_learner.core.returns import n_step_returns as n_step_returns
    from rollcast_learner.core.schedule import Schedule as Schedule
    from rollcast_learner.models.acting import ActingModule as ActingModule
    from rollcast_learner.models.actions import ActionDistribution as ActionDistribution
    from rollcast_learner.models.actions import ActionHead as ActionHead
    from rollcast_learner.models.actions import RawAction as RawAction
    from rollcast_learner.models.actor_critic import ActorCritic as ActorCritic
    from rollcast_learner.models.config import ModelConfig as ModelConfig
    from rollcast_learner.models.critics import Backbone as Backbone
    from rollcast_learner.models.critics import CriticEnsemble as CriticEnsemble
    from rollcast_learner.models.custom import Model as Model
    from rollcast_learner.models.encoders import build_encoder as build_encoder
    from rollcast_learner.models.epsilon_greedy import EpsilonGreedyPolicy as EpsilonGreedyPolicy
    from rollcast_learner.models.layers import mlp as mlp
    from rollcast_learner.models.layers import orthogonal as orthogonal
    from rollcast_learner.models.normalizer import Normalizer as Normalizer
    from rollcast_learner.models.normalizer import RewardScale as RewardScale
    from rollcast_learner.models.preprocessing import Preprocessor as Preprocessor
    from rollcast_learner.models.standard import actor_critic as actor_critic
    from rollcast_learner.models.target import TargetNetwork as TargetNetwork
    from rollcast_learner.reporting.summary import Summary as Summary
    from rollcast_learner.transforms.base import BatchTransform as BatchTransform


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name == "__version__":
        distribution = "rollcast-actor" if _is_slim() else "rollcast"
        return importlib.import_module("importlib.metadata").version(distribution)
    if (module := _exports().get(name)) is None:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    if not module.startswith("rollcast_common") and _is_slim():
        raise ImportError(
            f"rollcast.{name} is not part of the slim actor. Keep envs and callbacks in a file "
            "that does not use it, or install all of Rollcast here."
        )
    return getattr(__import__(module, fromlist=[name]), name)


def __dir__() -> list[str]:
    return sorted(_exports())


@functools.cache
def _exports() -> dict[str, str]:
    """Returns the module of each public name, read from the `import X as X` lines above."""
    source = ast.parse(Path(__file__).read_bytes())
    imports = (node for node in ast.walk(source) if isinstance(node, ast.ImportFrom))
    return {name.asname: str(node.module) for node in imports for name in node.names if name.asname}


def _is_slim() -> bool:
    """True in the slim actor, which has this file but no other of this package or the learner."""
    return importlib.util.find_spec("rollcast_learner") is None
