"""Reads the `.zip` that Stable-Baselines3 saves, without running any code from it."""

import io
import json
import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast_common.data.spaces import Arrays
from rollcast_common.errors import UsageError, printable

_SAVE_STATISTICS = (
    "Save its statistics beside it, with numpy.savez({file!r}, **vars(env.obs_rms)), or with "
    "numpy.savez({file!r}) if it had norm_obs=False."
)


def is_sb3_file(source: str) -> bool:
    return source.lower().endswith(".zip") and not Path(source).expanduser().is_dir()


def read_sb3_file(source: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the settings, in which objects are only described, and the policy's tensors."""
    try:
        with zipfile.ZipFile(Path(source).expanduser()) as archive:
            data = json.loads(archive.read("data"))
            # This loader builds tensors and plain containers, and refuses any other object.
            tensors = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        if not (isinstance(data, dict) and all(map(torch.is_tensor, tensors.values()))):
            raise ValueError("its contents are of another kind")
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}.") from None
    except UnpicklingError:
        raise UsageError(
            f"The policy in {source} holds more than tensors, so it is not loaded."
        ) from None
    except Exception as error:  # Each layer of the file has errors of its own.
        problem = printable(str(error), 200)
        raise UsageError(f"{source} is not a whole model of Stable-Baselines3: {problem}") from None
    return data, dict(tensors)


def read_statistics(source: str, data: dict[str, Any]) -> Arrays:
    """Returns `VecNormalize`'s statistics from the `.npz` of the same name, or else {}."""
    path = Path(source).expanduser()
    file = path.with_suffix(".npz")
    if not file.exists():
        # PPO and A2C keep this observation only under VecNormalize. SAC's file gives no sign.
        is_sac = "tau" in data
        normalized = not is_sac and data.get("_last_original_obs")
        pickles = [*path.parent.glob("*.pkl"), *path.parent.glob("*/vecnormalize.pkl")]
        beside = is_sac and any("norm" in each.name.lower() for each in pickles)
        if normalized or beside:
            how = _SAVE_STATISTICS.format(file=str(file))
            raise UsageError(
                f"{source} was trained under VecNormalize, whose file is a pickle. {how}"
            )
        return {}
    try:
        with np.load(file, allow_pickle=False) as arrays:
            return {name: arrays[name].astype(np.float64) for name in arrays}
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise UsageError(
            f"{file} cannot be read. {_SAVE_STATISTICS.format(file=str(file))}"
        ) from None
