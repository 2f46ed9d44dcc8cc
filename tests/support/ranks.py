"""Starts a learner of several ranks."""

from support.processes import free_port

RUN = ("--port=0", "--metrics-port=0", "--run-dir=run", "--resume", "--seed=0")
ALIKE = "ranks hold the same weights"


def start_ranks(start, size, *flags):
    """Starts the ranks as torchrun would, but so that the test can end any one of them."""
    common = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    places = [common | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(size)]
    return [start("learner", *RUN, *flags, env={k: str(v) for k, v in p.items()}) for p in places]
