"""Opens the datasets that `demonstrations.path` names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rollcast_common.data.spaces import Spaces
from rollcast_common.errors import UsageError
from rollcast_common.storage.locations import wrap_os_errors
from rollcast_learner.demonstrations.dataset import Dataset
from rollcast_learner.demonstrations.minari_dataset import METADATA, MinariEpisodes, import_minari
from rollcast_learner.demonstrations.unity_demo import UnityDemo

_MINARI_ID = re.compile(r"[\w-]+(/[\w-]+)*-v\d+")


def open_datasets(paths: Sequence[str], env: Spaces | None = None) -> list[Dataset]:
    return [dataset for path in paths for dataset in _open(path, env)]


def _open(name: str, env: Spaces | None) -> Iterator[Dataset]:
    path, hint = Path(name).expanduser(), ""
    with wrap_os_errors(f"Cannot read {name}"):
        if not path.exists() and _MINARI_ID.fullmatch(name):
            path = import_minari().storage.get_dataset_path(name)
            hint = f" If that is a Minari dataset, first run: minari download {name}"
        if not path.exists():
            raise UsageError(f"There are no demonstrations at {name}.{hint}")
        files = [path] if path.is_file() else sorted(path.iterdir())
        # A Mac leaves a hidden file of the same suffix beside each one that it copies.
        demos = [f for f in files if f.suffix.lower() == ".demo" and not f.name.startswith("._")]
        folders = [path.parent] if path.is_file() else [path / "data", path]
        data = next((folder for folder in folders if (folder / METADATA).is_file()), None)
    if demos:
        yield from (UnityDemo(file, env) for file in demos)
    elif data:
        yield MinariEpisodes(data, name)
    else:
        raise UsageError(
            f"{name} is neither a Unity .demo file, a folder of those, nor a Minari dataset, which "
            f"has data/{METADATA}. `rollcast eval --record` writes one."
        )
