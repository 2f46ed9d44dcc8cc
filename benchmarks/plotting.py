"""Peak memory and time of `rollcast plot` on a run whose `episodes.csv` is very long."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(episodes: int, program: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        (run / "config.yaml").write_text("env: {id: CartPole-v1}\n")
        with (run / "episodes.csv").open("w") as file:
            file.write("episode,steps,seconds,return,length,actor,policy\n")
            for n in range(1, episodes + 1):
                file.write(f"{n},{20 * n},{n / 7e4:.2f},{n % 500}.0,20,1,default\n")
        began = time.monotonic()
        process = subprocess.Popen([program, "plot", run, "--out", run / "curves.png"])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds, megabytes = time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6
        print(f"{episodes:,} episodes: {megabytes:.0f} MB, {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=int, nargs="*", default=[440_000, 4_400_000])
    parser.add_argument("--program", type=Path, default=Path(sys.executable).with_name("rollcast"))
    arguments = parser.parse_args()
    for count in arguments.episodes:
        measure(count, arguments.program)
