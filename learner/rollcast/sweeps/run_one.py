"""The program that `RunProcess` starts. It reads its settings from stdin, and stops at EOF."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from rollcast_common.errors import exit_on_error
from rollcast_learner.app.process import own_process
from rollcast_learner.core.run_files import LOCK_FILE, SUMMARY_FILE


def _stop_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    signal.raise_signal(signal.SIGTERM)


def _has_finished(run_dir: Path) -> bool:
    with suppress(OSError, ValueError):
        summary = json.loads((run_dir / SUMMARY_FILE).read_bytes())
        return summary["stop_reason"] not in ("interrupted", "failed")
    return False


def _train(request: dict[str, Any]) -> None:
    own_process()
    import torch

    from rollcast.sweeps.population.member import train_as_member
    from rollcast.training import train_locally
    from rollcast_actor.adapters.registry import find_env
    from rollcast_learner.app.config.launch import prepare_launch
    from rollcast_learner.app.config.layers import ConfigLayer

    if request["gpu_share"] < 1 and torch.cuda.is_available():
        torch.cuda.set_per_process_memory_fraction(request["gpu_share"])
    with exit_on_error():
        layer = ConfigLayer(request["values"], {(key,): "config" for key in request["values"]})
        launch = prepare_launch(None, [layer], find_env=find_env, **request["start"])
        if request["member"]:
            train_as_member(launch, **request["member"])
        else:
            train_locally(launch)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_parent, args=(os.dup(0),), daemon=True).start()
    run_dir = Path(request["values"]["run_dir"])
    if request["start"]["resume"] and (run_dir / LOCK_FILE).exists():
        # A run whose parent was killed or suspended may still be at work, or saving.
        with FileLock(run_dir / LOCK_FILE):
            pass
    if not (request["once"] and _has_finished(run_dir)):
        _train(request)


if __name__ == "__main__":
    main()
