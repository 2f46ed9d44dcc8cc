"""A small run, and helpers that show whether a command has touched files that are not its own."""

from pathlib import Path

from support.processes import sets

SMALL = {
    "env": "toy_envs:Match",
    "actors": 1,
    "envs": 4,
    "algo": {"batch_size": 64, "unroll_length": 16, "epochs": 1},
}
SMALL_FLAGS = (
    *("--env", "toy_envs:Match", "--actors", 1, "--envs", 4),
    *sets(algo__batch_size=64, algo__unroll_length=16, algo__epochs=1),
)
# Names that a user might choose, as near to Rollcast's own as they come.
FOREIGN = (
    "notes.txt",
    "config.yaml.bak",
    "checkpoints/step-000000000064-start-1-KEEP/checkpoint.json",
    "checkpoints/step-8192-paper.tar",
    "checkpoints/best-step-000000000064-start-1.zip",
    "checkpoints/step-1-start-1/policy-0.safetensors",
    "tensorboard/events.out.tfevents.1700000000.laptop.4242.0",
    "videos/step-000000000064-for-the-talk.mp4",
    "set_aside/start-1/mine.csv",
)


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"mine: {path.name}")
    return path


def intact(paths):
    return all(path.read_text() == f"mine: {path.name}" for path in paths)


def everything(folder="."):
    """Returns each file's content by its path, and None for each folder and link."""
    return {
        path: path.read_bytes() if path.is_file() else None
        for path in Path(folder).rglob("*")
        if "cache" not in path.parts
    }


def saved(run):
    manifests = Path(run).glob("checkpoints/step-????????????-start-*/checkpoint.json")
    return sorted(path.parent for path in manifests if not path.parent.name.endswith("KEEP"))
