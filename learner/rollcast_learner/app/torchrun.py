"""Joins the other learners that torchrun has started, and agrees with them on the config."""

import dataclasses
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rollcast_common.errors import UsageError
from rollcast_common.wire import channel
from rollcast_learner.app.config.launch import Launch
from rollcast_learner.app.config.root import Config
from rollcast_learner.core import collectives
from rollcast_learner.training import hardware
from rollcast_learner.training.ranks import SINGLE_RANK, RankGroup

_TIMEOUT_SECONDS = 600
# These settings describe a machine, so each rank keeps its own. All others are the leader's.
_OWN_SETTINGS = ("host", "port", "advertise", "device", "threads", "tls", "ship")


@contextmanager
def join_ranks(launch: Launch) -> Iterator[tuple[RankGroup, Launch]]:
    """Yields the group of all learners, and the launch with the leader's config."""
    if _variable("WORLD_SIZE", 1) <= 1:
        yield SINGLE_RANK, launch
        return
    ranks = RankGroup(_variable("RANK"), _variable("WORLD_SIZE"))
    config = _for_this_process(launch)
    device = hardware.choose_device(config.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # At the start, the leader may be waiting for another learner's lease to run out.
    timeout = timedelta(seconds=_TIMEOUT_SECONDS + 2 * config.storage.lease_seconds)
    _open_group(ranks, "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout)
    try:
        if len(set(kinds := ranks.all_gather(device.type))) > 1:
            raise UsageError(f"All ranks need the same kind of --device, and they have {kinds}.")
        given = ranks.broadcast(config.model_dump(mode="json", exclude_unset=True))
        own = {key: getattr(config, key) for key in _OWN_SETTINGS}
        config = config if ranks.is_leader else Config.model_validate(given).model_copy(update=own)
        with collectives.distributed(device):
            yield ranks, dataclasses.replace(launch, config=config)
    finally:
        dist.destroy_process_group()


def _for_this_process(launch: Launch) -> Config:
    """Returns the config with this rank's port and GPU, since local ranks share a command line."""
    config, local_rank = launch.config, _variable("LOCAL_RANK", 0)
    if config.sync:
        raise UsageError("--sync takes one learner. Start it without torchrun.")
    if not (launch.token or channel.is_loopback(config.host)):
        raise UsageError("Off loopback, several learners need the same --token or ROLLCAST_TOKEN.")
    if ":" in config.device and _variable("LOCAL_WORLD_SIZE", 1) > 1:
        raise UsageError("Each rank needs a GPU of its own, so give --device cuda, with no number.")
    port = channel.DEFAULT_PORT if config.port is None else config.port
    own: dict[str, Any] = {"port": port and port + local_rank}
    if config.advertise and port:
        host, first = channel.split_address(channel.parse_address(config.advertise, port))
        own["advertise"] = channel.join_address(host, first + local_rank)
    if ":" not in config.device and hardware.choose_device(config.device).type == "cuda":
        own["device"] = f"cuda:{local_rank}"
    return config.model_copy(update=own)


def _open_group(ranks: RankGroup, backend: str, timeout: timedelta) -> None:
    host, port, store = os.environ.get("MASTER_ADDR"), _variable("MASTER_PORT"), None
    if not host:
        raise UsageError("WORLD_SIZE is set, but not MASTER_ADDR. Start the ranks with torchrun.")
    if channel.is_loopback(host):  # torch would otherwise listen on every interface.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
            store = _loopback_store(ranks, host, port)
    with collectives.detect_lost_rank():
        dist.init_process_group(
            backend, store=store, rank=ranks.rank, world_size=ranks.size, timeout=timeout
        )


def _loopback_store(ranks: RankGroup, host: str, port: int) -> Any:
    family, hosts = socket.AF_INET6 if ":" in host else socket.AF_INET, ranks.is_leader
    try:
        bound = socket.create_server((host, port), family=family).detach() if hosts else None
    except OSError as error:
        raise UsageError(f"Cannot listen on MASTER_PORT {port}: {error.strerror}.") from None
    with collectives.detect_lost_rank():
        return dist.TCPStore(  # type: ignore[attr-defined]
            host, port, ranks.size, hosts, master_listen_fd=bound
        )


def _variable(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, "")
    if text.isdecimal():
        return int(text)
    if text or default is None:
        raise UsageError(f"{name} should be a whole number. Start the ranks with torchrun.")
    return default
