"""Runs `rollcast train` up to the point where it would train, to see the config that it read."""

from pathlib import Path
from unittest import mock

from support.processes import in_process


def invoke(*words, file=None, name="run.yaml"):
    """Returns the result of the command, and the config that it would have trained with."""
    if file is not None:
        Path(name).write_bytes(file.encode() if isinstance(file, str) else file)
        words = (name, *words)
    launches = []
    with mock.patch("rollcast.training.train_locally", launches.append):
        result = in_process("train", *words)
    return result, launches[0].config if launches else None


def config(*words, **options):
    result, config = invoke(*words, **options)
    assert result.exit_code == 0, result.output
    return config


def refusal(*words, **options):
    result, config = invoke(*words, **options)
    assert (result.exit_code, config) == (2, None)
    return result.output
