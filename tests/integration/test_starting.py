"""A run starts on a machine whose GPU cannot be used, or with an empty replay."""

import re
import warnings

import pytest
import torch

import rollcast
from rollcast.sweeps.processes import allocate_resources


@pytest.fixture
def old_driver(monkeypatch):
    """torch then counts the GPU through NVML, and warns when it tries CUDA itself."""

    def is_available():
        text = "CUDA initialization: The NVIDIA driver on your system is too old."
        warnings.warn(f"{text} Please update it.", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)


@pytest.mark.filterwarnings("ignore:CUDA initialization")
def test_with_too_old_a_driver_auto_takes_the_cpu_and_says_why(old_driver, capsys):
    assert rollcast.train(env="toy_envs:Match", actors=1, updates=1).updates == 1
    output = capsys.readouterr().out
    assert re.search("Using the CPU.*driver on your system is too old", output)
    assert " on cpu " in output
    assert {place.gpu for place in allocate_resources(rollcast.Config(), 1, None, 2)} == {None}
    with pytest.raises(rollcast.UsageError, match=r"cuda is not available.*too old"):
        allocate_resources(rollcast.Config(device="cuda"), 1, None, 2)


def test_a_resume_with_an_empty_replay_says_that_it_is_empty(capsys):
    settings = {
        "env": "toy_envs:Match",
        "algo": {"name": "q", "replay": {"save": False}},
        "actors": 1,
        "run_dir": "run",
    }
    rollcast.train(settings, updates=1)
    assert "starts empty" not in capsys.readouterr().out
    rollcast.train(settings, resume=True)
    output = capsys.readouterr().out
    assert re.search(r"The replay has room for [\d,]+ rows", output)
    assert "The replay starts empty" in output and "The replay holds" not in output
