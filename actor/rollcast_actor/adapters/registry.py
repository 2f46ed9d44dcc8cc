"""Finds the registration or factory behind an env's id, and imports its package if need be."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registered

from rollcast_actor.adapters.foreign.old_gym import register_from_old_gym
from rollcast_common.envs import unity
from rollcast_common.envs.spec import EnvSpec
from rollcast_common.errors import UsageError, missing_extra, suggest
from rollcast_common.user_code import references

_CONSOLES = (
    "Genesis|Snes|Nes|Atari2600|GameBoy|GbColor|GbAdvance|GameGear|Sms|PCEngine|32x|SCD|"
    "Saturn|N64|Arcade"
)


def _register_minatar(_: str) -> None:
    if "MinAtar/Breakout-v1" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()


def _register_retro(name: str) -> None:
    games = importlib.import_module("stable_retro.data").list_games()
    if name not in games:
        raise UsageError(f"stable-retro has no game {name!r}.{suggest(name, games)}")
    # Unless told otherwise, it opens a window.
    gym.register(name, "stable_retro:make", kwargs={"game": name, "render_mode": "rgb_array"})


@dataclass(frozen=True)
class EnvFamily:
    """Envs that need a package, recognised by a pattern for their ids or entry points."""

    pattern: str
    module: str
    extra: str
    register: Callable[[str], None] | None = None
    """Registers the id, where importing the module does not."""


FAMILIES = (
    EnvFamily(r"ALE/.*|.*NoFrameskip-v\d", "ale_py", "atari"),
    EnvFamily(r"(MiniGrid|BabyAI)-.*", "minigrid", "minigrid"),
    EnvFamily(r"MinAtar/.*", "minatar", "minatar", _register_minatar),
    EnvFamily(r"popgym-.*", "popgym", "popgym"),
    EnvFamily(rf".*-({_CONSOLES})(-v\d)?", "stable_retro", "retro", _register_retro),
    EnvFamily(r"gymnasium\.envs\.box2d\..*", "Box2D", "box2d"),
    EnvFamily(r"gymnasium\.envs\.mujoco\..*", "mujoco", "mujoco"),
)


def is_known_family(name: str) -> bool:
    return any(re.fullmatch(family.pattern, name) for family in FAMILIES)


def find_env(name: str) -> Registered | Callable[..., Any]:
    """Returns the registration of a Gymnasium id, or the factory that any other id names."""
    for pattern, find in _OTHER_REGISTRIES.items():
        if re.fullmatch(pattern, name):
            return find(name)
    if name in references.provided or not references.is_reference(name):
        found = references.provided.get(name) or _find_registered(name)
    elif re.search(r"-v\d+$", name):  # Gymnasium's own `module:Id-v0`
        module, _, name = name.rpartition(":")
        before = set(gym.registry)
        references.load_module(module, name)
        if name not in gym.registry:
            register_from_old_gym(name)
        if name not in gym.registry and not is_known_family(name):
            raise _not_registered(name, module, [key for key in gym.registry if key not in before])
        found = _find_registered(name)
    else:
        found = references.resolve(name)
    if not isinstance(found, Registered) and not callable(found):
        raise UsageError(
            f"{name} should be a function or class that returns an env, not {found!r}."
        )
    return found


def replace_env(spec: EnvSpec, name: str) -> EnvSpec:
    """Returns the spec for another env, with those parts of `spec` that apply to it too."""
    if name == spec.id:
        return spec
    if unity.is_unity(name) and unity.is_unity(spec.id):
        return unity.with_env(spec, name)  # It is the same scene at another path.
    kept = "policies", "policy_of", "self_play", "teams", "scripts", "critic_inputs"
    return EnvSpec(name, **{key: getattr(spec, key) for key in kept})


def _find_unity(name: str) -> Callable[..., Any]:
    from rollcast_actor.adapters.unity.env import UnityEnv

    return partial(UnityEnv, name.removeprefix(unity.EDITOR))


def _find_in_pettingzoo(name: str) -> Callable[..., Any]:
    """Prefers the parallel form of the env, which takes fewer calls of the policy."""
    package = "mpe2" if name.startswith("mpe/") else "pettingzoo"
    if not importlib.util.find_spec(package):
        raise missing_extra(name, package, "pettingzoo")
    references.load_module(package)
    pettingzoo = references.load_module("pettingzoo")
    if name not in pettingzoo.parallel_registry | pettingzoo.aec_registry:
        raise UsageError(f"PettingZoo has no env {name!r}.{suggest(name, pettingzoo.aec_registry)}")
    form = "parallel" if name in pettingzoo.parallel_registry else "aec"
    return partial(pettingzoo.make, form, name)


def _find_flatland(_: str) -> Callable[..., Any]:
    # Any folder called flatland, such as a run's, would pass for a namespace package.
    if not getattr(importlib.util.find_spec("flatland"), "origin", None):
        raise missing_extra("Flatland", "flatland-rl", "flatland")
    from rollcast_actor.adapters.flatland.env import Flatland

    return Flatland


_OTHER_REGISTRIES: dict[str, Callable[[str], Callable[..., Any]]] = {
    f"{unity.EDITOR}.*": _find_unity,
    r"(atari|butterfly|classic|mpe|sisl)/[\w-]+": _find_in_pettingzoo,
    "flatland": _find_flatland,
}


def _find_registered(name: str) -> Registered:
    known = gym.registry.get(name)
    for family in FAMILIES:
        if re.fullmatch(family.pattern, str(known.entry_point) if known else name):
            if not importlib.util.find_spec(family.module):
                raise missing_extra(name, family.module, family.extra)
            if not known:
                references.load_module(family.module)
                if family.register:
                    family.register(name)
    if name not in gym.registry:
        raise UsageError(f"There is no env {name!r}.{_hint(name)}")
    return gym.registry[name]


def _not_registered(name: str, module: str, new_ids: list[str]) -> UsageError:
    others = f" It registered {', '.join(new_ids[:8])}." if new_ids else ""
    hint = suggest(name, new_ids or gym.registry) or others
    return UsageError(f"Importing {module} did not register {name!r} with Gymnasium.{hint}")


def _hint(name: str) -> str:
    if name.endswith(".py"):
        return f" Name the class or function in that file too, as {name}:MyEnv."
    if full := _full_id(name):
        return f" Did you mean {full}?"
    close = suggest(name, gym.registry)
    if re.search(r"-v\d+$", name):
        return f"{close} If a package registers it when it is imported, give its_module:{name}."
    return close or " Give a Gymnasium id, package.module:factory or path/to/file.py:factory."


def _full_id(name: str) -> str | None:
    """Returns the id of an env that was named without its namespace, or as PettingZoo's module."""
    stem = re.sub(r"[-_]v\d+$", "", re.split(r"[./]", name)[-1]).lower()
    for module in ("ale_py", "mpe2", "pettingzoo"):
        if importlib.util.find_spec(module):
            references.load_module(module)
    known = [*gym.registry, *getattr(sys.modules.get("pettingzoo"), "aec_registry", ())]
    fits = (key for key in known if re.fullmatch(rf".+/{re.escape(stem)}-v\d+", key, re.IGNORECASE))
    if found := max(fits, key=lambda key: (key.endswith(f"/{name}"), key), default=None):
        return found if not found.startswith(("phys2d/", "tabular/")) else None
    if name.endswith("-v5") and "/" not in name and not importlib.util.find_spec("ale_py"):
        return f"ALE/{name}, which needs Rollcast's 'atari' extra"
    if re.search(r"_v\d+$", name) and not importlib.util.find_spec("pettingzoo"):
        return "an id like mpe/simple_spread-v4, which needs Rollcast's 'pettingzoo' extra"
    return None
