"""Whether two names mean the same env, and which files an env's code has loaded."""

import sys
from types import ModuleType

from rollcast_common.envs.code import files_on_disk, same_env_name
from support.cases import cases


@cases(
    ("one", "other", "same"),
    {
        "relative path": ("shop.py:Shop", "./shop.py:Shop", True),
        "windows path": ("shop.py:Shop", r"C:\work\shop.py:Shop", True),
        "module": ("town/shop.py:Shop", "town.shop:Shop", True),
        "package": ("town/__init__.py:Shop", "town:Shop", True),
        "registering module": ("ALE/Pong-v5", "ale_py:ALE/Pong-v5", True),
        "unity editor": ("unity:/a/Game", "unity:", True),
        "other class": ("shop.py:Shop", "shop.py:Stall", False),
        "other file": ("easy.py:make", "hard.py:make", False),
        "other version": ("CartPole-v1", "CartPole-v0", False),
    },
)
def test_two_names_of_one_env_are_recognised(one, other, same):
    assert same_env_name(one, other) == same_env_name(other, one) == same


def test_only_real_modules_are_looked_at_and_lazy_ones_stay_unloaded(monkeypatch):
    class Impostor:
        __slots__ = ()
        __class__ = ModuleType

    class Lazy(ModuleType):
        def __getattribute__(self, name):
            raise ImportError(name)

    for name, module in {"impostor": Impostor(), "lazy": Lazy("lazy"), "blocked": None}.items():
        monkeypatch.setitem(sys.modules, name, module)
    assert "cases.py" in dict(files_on_disk())
