"""Lets the Python API leave its caller's process as it found it."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from rollcast_actor.envs.seeding import save_global_random
from rollcast_common.user_code import references

# Each is read once, by the library that it is set for.
_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "PYGAME_HIDE_SUPPORT_PROMPT")


@contextmanager
def restoring_process() -> Iterator[None]:
    """Undoes, however the block ends, the process-wide settings that a run changes on its way.

    Parts with a clear end, such as the terminal and the signal handlers, undo their own changes.
    Imported modules stay imported.
    """
    with ExitStack() as stack:
        stack.enter_context(references.scope())
        stack.callback(save_global_random())
        stack.enter_context(_restoring_torch())
        for name in _VARIABLES:
            if name not in os.environ:
                stack.callback(os.environ.pop, name, None)
        if sys.platform != "win32":
            import resource

            files = resource.RLIMIT_NOFILE
            stack.callback(resource.setrlimit, files, resource.getrlimit(files))
        yield


@contextmanager
def _restoring_torch() -> Iterator[None]:
    cudnn, threads, seed = torch.backends.cudnn, torch.get_num_threads(), torch.initial_seed()
    kernels, determinism = (cudnn.deterministic, cudnn.benchmark), _determinism()
    # Reading the GPUs' generators would start CUDA, so they are read only if it has started.
    gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else None
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        cudnn.deterministic, cudnn.benchmark = kernels
        if _determinism() != determinism:  # Setting it imports torch's compiler, which is slow.
            torch.use_deterministic_algorithms(determinism[0], warn_only=determinism[1])
        if gpu_states is not None:
            torch.cuda.set_rng_state_all(gpu_states)
        elif torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)  # As the caller's `torch.manual_seed` had left them.
            torch.cuda.empty_cache()


def _determinism() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only
