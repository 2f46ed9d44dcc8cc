"""Runs a pod's learner, or torchrun with its ranks, and exits with what the Job must know.

0    The run is finished.
2    Bad usage, which another try would not mend.
143  It was stopped, and the run goes on in the next pod.

Their own statuses do not say that. A learner exits 0 when it is stopped, even by a signal to
another pod, and torchrun turns every failure into 1.
"""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

BAD_USAGE, STOPPED = 2, 143
SIGNS = {
    "interrupted": re.compile(rb"^\S+ Stopped: the learner was interrupted"),
    "misused": re.compile(rb"^ +exitcode +: 2 "),  # In torchrun's list of the failed ranks.
}
LAST_LINES_SECONDS = 5


def pass_on(output, seen):
    for line in output:
        seen.update(name for name, sign in SIGNS.items() if sign.search(line))
        with suppress(OSError):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


def children(parent):
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(file.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                yield int(file.parent.name)


def stop(process):
    """The ranks get the signal, if there are any yet.

    torchrun would give them only 30 s to save, and leave the other pods' torchruns to wait for it.
    """
    ranks = list(children(process.pid)) if process.args[0] == "torchrun" else []
    for pid in ranks or [process.pid]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def outcome(status, seen):
    if "signal" in seen:
        return STOPPED
    if status == 0:
        # Only the first pod knows whether the run is finished, and its success ends the Job.
        follows = os.environ.get("JOB_COMPLETION_INDEX", "0") != "0"
        return STOPPED if follows or "interrupted" in seen else 0
    if "misused" in seen:
        return BAD_USAGE
    return status if status > 0 else 128 - status


def main(command):
    seen, process = set(), None

    def on_signal(*_):
        seen.add("signal")
        if process and process.returncode is None:
            stop(process)

    signal.signal(signal.SIGTERM, on_signal)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if "signal" in seen:
        stop(process)
    reader = threading.Thread(target=pass_on, args=(process.stdout, seen), daemon=True)
    reader.start()
    status = process.wait()
    reader.join(LAST_LINES_SECONDS)  # An orphan may keep the pipe open.
    return outcome(status, seen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
