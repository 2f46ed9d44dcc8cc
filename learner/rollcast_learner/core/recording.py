"""What recording an update as a graph takes, on a GPU and on a CPU alike."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_recording() -> bool:
    """True while torch's operations are recorded, so that a detour through numpy would be lost."""
    jit: Any = torch.jit
    return bool(jit.is_tracing() or torch.compiler.is_compiling() or is_in_torch_dispatch_mode())


def dry_run(module: nn.Module, work: Callable[[], object]) -> list[Tensor]:
    """Returns how `work` changes each tensor of a module, and restores them and the RNG state."""
    tensors = [tensor.detach() for tensor in (*module.parameters(), *module.buffers())]
    saved = [tensor.clone() for tensor in tensors]
    with torch.random.fork_rng({tensor.device for tensor in tensors if tensor.is_cuda}):
        try:
            work()
            # A constant may be infinite, as an action's bound is.
            return [
                torch.where(now == then, 0, now.double() - then.double())
                for now, then in zip(tensors, saved, strict=True)
            ]
        finally:
            for tensor, then in zip(tensors, saved, strict=True):
                tensor.copy_(then)


class SettingsKey:
    """Gives the settings that a recorded update depends on, as text. Shapes stand for the sizes."""

    def __init__(self) -> None:
        self._config: Any = None
        self._text = ""

    def of(self, config: Any) -> str:
        if config is not self._config:
            self._config = config
            self._text = config.model_dump_json(exclude={"batch_size", "replay"})
        return self._text
