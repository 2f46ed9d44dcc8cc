"""The signals that ask a command to stop in good order."""

import os
import signal


def stop_signals() -> list[signal.Signals]:
    """Returns SIGINT, SIGTERM and SIGHUP, but leaves SIGHUP ignored under `nohup`."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none.
    if hangup and signal.getsignal(hangup) != signal.SIG_IGN:
        numbers.append(hangup)
    return numbers


def leave_closed_terminal() -> None:
    """Discards output to a terminal that has hung up, so that printing cannot abort a stop."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), descriptor)
