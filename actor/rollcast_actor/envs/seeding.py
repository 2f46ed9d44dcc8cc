"""Seeds the random number generators that `reset(seed=...)` does not reach."""

import random
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rollcast_actor.envs.wrappers import layers

# These envs draw only from generators of their own.
_SELF_CONTAINED = ("gymnasium.envs.", "ale_py.")


class GlobalRandom:
    """One batch's own state of the global generators of `random`, numpy and, if loaded, torch.

    Batches in one process take turns in an order that depends on timing. With a state for each,
    that order has no effect on what their envs draw. This does nothing for an `env` that is known
    to leave the global generators alone.
    """

    _in_use: ClassVar["GlobalRandom | None"] = None

    def __init__(self, env: Any = None) -> None:
        self._needed = not all(map(_is_self_contained, layers(env)))
        self._numpy = np.random.MT19937(0)
        self._restore: Callable[[], None] = lambda: None

    def seed(self, seed: int) -> None:
        self.use()
        if self._needed:
            seed_global_random(seed)

    def use(self) -> None:
        """Switches the global generators to this state. Call it before each call of the envs."""
        if not self._needed:
            return
        # This also drops numpy's spare normal draw, so it must not depend on who came before.
        set_bit_generator(self._numpy)
        if (before := GlobalRandom._in_use) is not self:
            if before:
                before._restore = _save_python_and_torch()
            self._restore()
            GlobalRandom._in_use = self


def seed_global_random(seed: int, purpose: str = "episodes") -> None:
    # The purpose is mixed in, so that the draws differ from those of an env with this seed.
    random.seed(f"{purpose} {seed}")
    np.random.seed(random.getrandbits(32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random.getrandbits(63))


def save_global_random() -> Callable[[], None]:
    """Returns a function that puts the global generators back as they are now."""
    generator, state = get_bit_generator(), np.random.get_state(legacy=False)
    others = _save_python_and_torch()

    def restore() -> None:
        set_bit_generator(generator)
        np.random.set_state(state)
        others()
        GlobalRandom._in_use = None

    return restore


def _save_python_and_torch() -> Callable[[], None]:
    torch = sys.modules.get("torch")
    state, torch_state = random.getstate(), torch.get_rng_state() if torch else None

    def restore() -> None:
        random.setstate(state)
        if torch:
            torch.set_rng_state(torch_state)

    return restore


def _is_self_contained(layer: Any) -> bool:
    return type(layer).__module__.startswith((*_SELF_CONTAINED, "gymnasium.wrappers.common"))


def seed_spaces(env: gym.Env[Any, Any], seed: int) -> None:
    """Seeds the generators behind `sample()`, which Gymnasium's `reset` leaves unseeded."""
    if all(map(_is_self_contained, layers(env))):
        return
    names = "action_space", "observation_space"
    found = (getattr(layer, name, None) for layer in layers(env) for name in names)
    spaces = {id(space): space for space in found if isinstance(space, gym.Space)}
    seeds = np.random.SeedSequence([seed, 1]).generate_state(len(spaces)).tolist()
    for space, own_seed in zip(spaces.values(), seeds, strict=True):
        space.seed(own_seed)
