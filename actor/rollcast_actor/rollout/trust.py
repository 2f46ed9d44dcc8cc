"""Which env an actor builds: its own, or the learner's if it may run what that names."""

import shlex

from rollcast_actor.adapters.registry import replace_env
from rollcast_actor.runtime.options import ActorOptions
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.envs.wrappers import parse_wrappers
from rollcast_common.errors import UsageError
from rollcast_common.user_code.callbacks import parse_callback
from rollcast_common.user_code.references import is_reference


def choose_env(offered: EnvSpec, options: ActorOptions, shipped: bool = False) -> EnvSpec:
    spec = replace_env(offered, options.env) if options.env else offered
    learners_words = [
        *(wrapper.name for wrapper in parse_wrappers(spec.wrappers)),
        *(parse_callback(entry)[0] for entry in spec.callbacks),
        spec.policy_of or "",
        "" if options.env else spec.id,
    ]
    code = list(filter(is_reference, learners_words))
    if code and not options.trust_learner:
        own = f"with --env {shlex.quote(spec.id)}, or " if code == [spec.id] and not shipped else ""
        raise UsageError(
            f"The learner asks for {code[0]!r}, which means running code that it names. "
            f"Start the actor {own}with --trust-learner."
        )
    return spec
