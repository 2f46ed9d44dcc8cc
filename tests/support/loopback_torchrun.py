"""torchrun itself, but the store at which its nodes meet listens on loopback alone."""

import socket
import sys
from pathlib import Path


def install(folder):
    """Writes a `torchrun` command into a folder that the caller puts first on PATH."""
    command = Path(folder, "torchrun")
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "$@"\n')
    command.chmod(0o755)


def ranks_only(output):
    """Drops torchrun's own log, which has a traceback if node 0 leaves the exit barrier first."""
    return "\n".join(line for line in output.splitlines() if "/elastic/" not in line)


def main():
    from torch.distributed import TCPStore, run
    from torch.distributed.elastic.rendezvous import static_tcp_rendezvous

    def store(host, port, size, serves, timeout, **_):
        assert host == "127.0.0.1"
        bound = socket.create_server((host, port)).detach() if serves else None
        return TCPStore(host, port, size, serves, timeout, master_listen_fd=bound)

    static_tcp_rendezvous.TCPStore = store
    run.main()


if __name__ == "__main__":
    main()
