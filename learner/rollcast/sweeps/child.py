"""One of many runs, as a process. Its settings come on stdin, and it stops when that closes."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from rollcast_common.errors import exit_on_error


def _stop_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    signal.raise_signal(signal.SIGTERM)


def _has_finished(summary: Path) -> bool:
    with suppress(OSError, ValueError):
        return json.loads(summary.read_bytes())["stop_reason"] not in ("interrupted", "failed")
    return False


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_parent, args=(os.dup(0),), daemon=True).start()

    import torch

    from rollcast.training import train_locally
    from rollcast_actor.envs.registry import find_env
    from rollcast_learner.checkpoints.directory import LOCK_FILE, SUMMARY_FILE
    from rollcast_learner.config.launch import prepare
    from rollcast_learner.config.layers import Layer

    if order["gpu_share"] < 1 and torch.cuda.is_available():
        torch.cuda.set_per_process_memory_fraction(order["gpu_share"])
    lock = Path(order["values"]["run_dir"], LOCK_FILE)
    if order["start"]["resume"] and lock.exists():
        # A run whose parent was killed or suspended may still be at work, or saving.
        with FileLock(lock):
            pass
    # To resume it would add a last line of metrics that lacks the losses and the user's own.
    if order["once"] and _has_finished(lock.with_name(SUMMARY_FILE)):
        return
    with exit_on_error():
        layer = Layer(order["values"], {(key,): "config" for key in order["values"]})
        train_locally(prepare(None, [layer], find_env=find_env, **order["start"]))


if __name__ == "__main__":
    main()
