"""How many runs go at a time, and which cores and GPU each gets."""

import json
from pathlib import Path

import pytest

import rollcast
from rollcast.sweeps import processes
from support.cases import cases
from support.sweeps import stand_in


@cases(
    ("cores", "share", "device", "most", "visible", "gpus"),
    {
        "one run a gpu": (2, None, "auto", None, "", "01"),
        "quarters": (2, 0.25, "auto", None, "", "01010101"),
        "thirds": (1, 1 / 3, "cuda", None, "", "010101"),
        "over half": (1, 0.6, "auto", None, "", "01"),
        "few cores": (5, 0.1, "auto", None, "", "010"),
        "no gpu share": (8, 0, "auto", None, "", "--"),
        "cpu": (32, None, "cpu", None, "", "-"),
        "visible devices": (2, 0.5, "auto", None, "7,4", "7474"),
        "one device named": (2, 0.5, "cuda:1", None, "7,4", "44"),
        "at most 3": (2, None, "auto", 3, "", "010"),
    },
)
def test_cores_and_gpu_shares_decide_how_many_run(
    monkeypatch, cores, share, device, most, visible, gpus
):
    monkeypatch.setenv("_ROLLCAST_CORES", "16")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(processes.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(processes.torch.cuda, "is_available", lambda: True)
    found = processes.allocate_resources(rollcast.Config(device=device), cores, share, most)
    assert "".join(place.gpu or "-" for place in found) == gpus
    assert {(place.cores, place.gpu_share) for place in found} == {(cores, share or 1)}


@cases(
    ("settings", "share", "count", "words"),
    {
        "unity editor": ({"env": "unity:"}, None, 0, "one Unity Editor"),
        "share without gpu": ({}, 0.5, 0, "there is none to use"),
        "cuda without gpu": ({"device": "cuda"}, None, 0, "no GPU that this torch can use"),
        "cuda with share 0": ({"device": "cuda"}, 0, 1, "sweep.gpus is 0"),
    },
)
def test_what_no_run_could_use_is_refused_before_any_starts(
    monkeypatch, settings, share, count, words
):
    monkeypatch.setattr(processes.torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(processes.torch.cuda, "is_available", lambda: count > 0)
    with pytest.raises(rollcast.UsageError, match=words):
        processes.allocate_resources(rollcast.Config(**settings), 2, share, None)


def test_a_run_sees_only_its_own_gpu_and_is_told_its_share(monkeypatch):
    stand_in(monkeypatch, 'head -n 1 > order; echo "$CUDA_VISIBLE_DEVICES $_ROLLCAST_CORES" > seen')
    child = processes.RunProcess({"device": "cuda:1"}, "run", processes.Resources(3, "4", 0.25))
    assert child.failure() is None
    order = json.loads(Path("order").read_text())
    assert (order["values"]["device"], order["gpu_share"]) == ("cuda", 0.25)
    assert Path("seen").read_text() == "4 3\n"
