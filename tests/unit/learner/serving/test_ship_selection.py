"""Which files `--ship` sends, and which stay on the learner's machine."""

import io
import logging
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

import rollcast
from rollcast_common.data.limits import MAX_SHIPPED_BYTES
from rollcast_learner.serving.shipping import CodeArchive
from support.cases import cases
from support.processes import program
from support.shipped_folder import write_simulator


@pytest.fixture(autouse=True)
def no_global_ignores(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def write(files, mode=0o644):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())
        Path(name).chmod(mode)


def shipped(folder="sim", **settings):
    config = rollcast.Config(ship=folder, **settings)
    archive = CodeArchive.for_run(config, config.tls.key).chunk(0)
    return {name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(archive)).namelist()}


def test_private_files_stay_behind_and_the_log_lists_both_kinds(caplog):
    write({"sim/game.py": "", "sim/maps/1.txt": "", "sim/vault/open.txt": ""})
    write({"sim/credentials.json": "", "sim/prod.env": "", "sim/keys/id_rsa": ""}, 0o600)
    Path("sim/vault").chmod(0o700)
    with caplog.at_level(logging.INFO, "rollcast"):
        assert shipped() == {"game.py", "maps/1.txt"}
    withheld, sent = caplog.messages
    assert sent.endswith(": game.py, maps/1.txt.")
    for name in ("credentials.json", "keys/id_rsa", "prod.env", "vault"):
        assert f"{name} (private)" in withheld


def test_what_is_named_goes_although_it_is_private_hidden_or_ignored():
    private = ["game.py", "extra/wrap.py", "maps/1", "maps/2", "data/a.csv", "data/key", "tls.key"]
    write({f"sim/{name}": "" for name in private}, 0o600)
    write({"sim/.gitignore": "data/", "sim/.assets/a": "", "sim/.assets/b": "", "sim/maps/.x": ""})
    env = {"id": "sim/game.py:make", "wrappers": ["extra.wrap:Wrap"]}
    assert shipped(env=env) == {"game.py", "extra/wrap.py"}
    also, tls = ["maps", "**/*.csv", ".assets/a", "*.key"], {"cert": "c", "key": "sim/tls.key"}
    assert shipped(ship_also=also, tls=tls) == {"maps/1", "maps/2", "data/a.csv", ".assets/a"}
    for pattern in ("mops", ".."):
        with pytest.raises(rollcast.UsageError, match="ship_also has"):
            shipped(ship_also=[pattern])


@cases("saved_as", {"plain": "{}\n", "bom and crlf": "\ufeff{}\r\n"})
def test_what_is_shipped_is_what_git_does_not_ignore(saved_as):
    git = program("git")
    subprocess.run([git, "init", "--quiet", "."], check=True)
    subprocess.run([git, "config", "core.excludesFile", str(Path("mine").resolve())], check=True)
    rules = {
        ".gitignore": "*.env\n/top.txt\ncode/sim/out/\n*.log\n[\n",
        "code/sim/.gitignore": "local*\n!keep.log\n/data/*\n!/data/small\n",
        "code/sim/deep/.gitignore": "*.bin",
        ".git/info/exclude": "scratch.py",
        "mine": "*.pem",
    }
    write(
        {
            name: saved_as.format(text.replace("\n", saved_as[-2:].lstrip("}")))
            for name, text in rules.items()
        }
    )
    names = "game.py prod.env top.txt out/a a.log keep.log local_settings.py data/big data/small"
    names += " deep/a.bin deep/data/x b.bin scratch.py a.pem"
    write({f"code/sim/{name}": "" for name in names.split()})
    listing = [git, "ls-files", "--others", "--exclude-standard"]
    by_git = subprocess.check_output(listing, cwd="code/sim", text=True).split()
    assert shipped("code/sim") == {name for name in by_git if not name.endswith(".gitignore")}
    assert len(shipped("code/sim")) == 6


@cases(
    ("rules", "expected"),
    {
        "by suffix": ("*\n!*/\n!*.py\n", {"game.py", "deep/rules.py"}),
        "by folder": ("/*\n!/sim/\n*.json\n", {"game.py", "deep/rules.py", "deep/key"}),
        "folder ignored": ("deep/\n!sim/\n", {"game.py", "token.json"}),
    },
)
def test_an_ignore_file_may_list_what_is_not_ignored(rules, expected):
    subprocess.run([program("git"), "init", "--quiet", "."], check=True)
    write({f"sim/{name}": "" for name in ("game.py", "token.json", "deep/rules.py", "deep/key")})
    write({".gitignore": rules})
    listing = [program("git"), "ls-files", "--others", "--exclude-standard"]
    assert set(subprocess.check_output(listing, cwd="sim", text=True).split()) == expected
    assert shipped() == expected


def test_a_folder_that_is_itself_ignored_or_in_no_repository_is_shipped():
    write({"build/sim/game.py": "", "build/sim/a.env": "", "build/sim/b.tmp": ""})
    write({"build/sim/.gitignore": "*.tmp", ".gitignore": "build/\n*.env"})
    assert shipped("build/sim") == {"game.py", "a.env"}
    Path(".git").mkdir()
    assert shipped("build/sim") == {"game.py"}


def test_the_same_files_have_the_same_hash_and_a_tls_key_stays_behind():
    sim = write_simulator()
    before = CodeArchive(sim).shipment
    os.utime(sim / "game.py", (0, 0))
    (sim / "learner.key").write_text("private")
    assert (
        CodeArchive(sim, secret=sim / "learner.key").shipment == before != CodeArchive(sim).shipment
    )


def test_a_folder_that_cannot_be_shipped_is_refused():
    sim = write_simulator()
    with (sim / "big").open("wb") as file:
        file.truncate(MAX_SHIPPED_BYTES + 1)
    Path("empty").mkdir()
    for folder, words in {sim: "passes that at .*big", "empty": "nothing", "no": "is none"}.items():
        with pytest.raises(rollcast.UsageError, match=words):
            CodeArchive(Path(folder))
