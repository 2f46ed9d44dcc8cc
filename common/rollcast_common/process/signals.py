"""The signals that ask a command to stop in good order."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def stop_signals() -> list[signal.Signals]:
    """Returns SIGINT, SIGTERM and SIGHUP, but leaves SIGHUP ignored under `nohup`."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none.
    if hangup and signal.getsignal(hangup) != signal.SIG_IGN:
        numbers.append(hangup)
    return numbers


@contextmanager
def catch_stop_signals(on_first: Callable[[str], None] | None = None) -> Iterator[threading.Event]:
    """The first stop signal sets the event, and a second Ctrl-C raises `KeyboardInterrupt`.

    `on_first` gets the signal's name. Outside the main thread, no signal is caught.
    """
    interrupted = threading.Event()

    def on_signal(number: int, _: object) -> None:
        leave_closed_terminal()
        if not interrupted.is_set():
            interrupted.set()
            if on_first:
                on_first(signal.Signals(number).name)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def leave_closed_terminal() -> None:
    """Discards output to a terminal that has hung up, so that printing cannot abort a stop."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), descriptor)
