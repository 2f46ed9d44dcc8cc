"""An actor unpacks the code that its learner ships, and forgets it again."""

import hashlib
import importlib.util
import io
import sys
import zipfile
from pathlib import Path

import pytest

from rollcast_actor.rollout.learner_code import ShippedCode
from rollcast_common.data.limits import MAX_SHIPPED_BYTES
from rollcast_common.errors import ProtocolError
from rollcast_common.wire.handshake import Shipment
from support.cases import cases


def archive_of(files):
    with zipfile.ZipFile(
        buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as zipped:
        for name, size in files.items():
            zipped.writestr(name, bytes(size))
    return buffer.getvalue()


@cases(
    ("files", "digest", "words"),
    {
        "wrong checksum": ({"sim/a": 1}, "0" * 64, "do not match their checksum"),
        "path as checksum": ({"sim/a": 1}, "../elsewhere", "no valid checksum"),
        "parent folders": ({"sim/../../../../a": 1}, None, "inside one folder"),
        "absolute path": ({"/sim/a": 1}, None, "inside one folder"),
        "backslashes": ({"sim/..\\..\\a": 1}, None, "inside one folder"),
        "two folders": ({"sim/a": 1, "other/a": 1}, None, "inside one folder"),
        "empty": ({}, None, "inside one folder"),
        "too large": ({"sim/a": MAX_SHIPPED_BYTES + 1}, None, "over the limit once unpacked"),
        "no zip": (None, None, "not a zip archive"),
    },
)
def test_a_bad_archive_leaves_nothing_behind(files, digest, words):
    content = b"no archive" if files is None else archive_of(files)
    shipment = Shipment(digest or hashlib.sha256(content).hexdigest(), len(content))
    with pytest.raises(ProtocolError, match=words):
        ShippedCode(Path("a/b/cache")).use(shipment, lambda offset: content[offset:])
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def test_shipped_code_is_forgotten_whatever_it_did_to_the_imports(monkeypatch):
    """Folders without `__init__.py` are packages too, and `sys.path` may hold a `Path` or `.`."""
    monkeypatch.setattr(sys, "path", [*sys.path, Path("elsewhere"), "."])
    content, shipped = archive_of({"sim/parts/wheels/tyre.py": 0}), ShippedCode(Path("cache"))
    shipment = Shipment(hashlib.sha256(content).hexdigest(), len(content))
    shipped.use(shipment, lambda offset: content[offset:])
    importlib.import_module("parts.wheels.tyre")
    shipped.use(None, bytes)
    assert not sys.modules.keys() & {"parts", "parts.wheels", "parts.wheels.tyre"}
    assert not importlib.util.find_spec("parts")
