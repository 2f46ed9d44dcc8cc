"""The CPU and memory limits of a container."""

import math
from pathlib import Path

from rollcast_common.process.machine import cgroup_cores, cgroup_memory
from support.cases import cases

V2 = "30 23 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"
V1 = "37 36 0:33 {} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct"
QUOTA, PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"


def machine(own, mount, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in ({"proc/self/cgroup": own, "proc/self/mountinfo": mount} | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    return Path.cwd()


@cases(
    ("own", "mount", "files", "cores"),
    {
        "v2": ("0::/", V2, {"cpu.max": "250000 100000"}, 2.5),
        "v2 unlimited": ("0::/", V2, {"cpu.max": "max 100000"}, math.inf),
        "v2 parent": (
            "0::/a/b",
            V2,
            {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"},
            3,
        ),
        "v2 child": (
            "0::/a/b",
            V2,
            {"a/cpu.max": "300000 100000", "a/b/cpu.max": "50000 100000"},
            0.5,
        ),
        "v1 docker": (
            "4:cpu,cpuacct:/docker/x",
            V1.format("/docker/x"),
            {QUOTA: 400000, PERIOD: 100000},
            4,
        ),
        "v1 job": (
            "4:cpu,cpuacct:/job",
            V1.format("/"),
            {f"job/{QUOTA}": 100, f"job/{PERIOD}": 50},
            2,
        ),
        "v1 unlimited": ("4:cpu,cpuacct:/", V1.format("/"), {QUOTA: -1, PERIOD: 100000}, math.inf),
    },
)
def test_the_quota_of_either_cgroup_version_is_found(own, mount, files, cores):
    folder = "" if mount == V2 else "cpu,cpuacct/"
    files = {folder + name: text for name, text in files.items()}
    assert cgroup_cores(machine(own, mount, files)) == cores


def test_a_containers_memory_limit_leaves_what_its_processes_have_not_taken():
    root = machine("0::/", V2, {"memory.max": 1000, "memory.stat": "anon 300\nfile 600"})
    assert cgroup_memory(root) == 700
