"""Runs a player, and ends it when the actor goes, however the actor goes.

It is a script with a process of its own, and imports nothing of Rollcast. Its stdin is a pipe from
the actor, and it leads the process group of the player and of all that the player starts.
"""

import os
import signal
import subprocess
import sys
import threading

ENDED = b"\0ended "
"""After the player's own output, the launcher prints this and how the player ended."""


def _report(how: str) -> None:
    os.write(1, b"\n" + ENDED + how.encode(errors="replace") + b"\n")


def _watch(player: "subprocess.Popen[bytes]") -> None:
    status = player.wait()
    names = {-number: number.name for number in signal.Signals}
    _report(f"was killed by {names[status]}" if status in names else f"exited with status {status}")


def main(command: list[str]) -> None:
    try:
        player = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        _report(f"could not be started: {error.strerror}")
        os.read(0, 1)
        return
    threading.Thread(target=_watch, args=(player,), daemon=True).start()
    os.read(0, 1)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    player.kill()


if __name__ == "__main__":
    main(sys.argv[1:])
