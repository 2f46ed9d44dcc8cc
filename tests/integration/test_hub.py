"""Folders for the Hugging Face Hub: writing them, loading them, and the code that they name."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import av
import pytest

import rollcast
from rollcast_learner.storage.format import read_checkpoint, write_checkpoint
from support.cases import cases
from support.fake_hub import serving_hub
from support.processes import in_process, summary_of

huggingface_hub = pytest.importorskip("huggingface_hub")

ALGO = {"unroll_length": 8, "batch_size": 128}
SMALL = {"algo": ALGO, "envs": 4, "actors": 1, "seed": 0, "metrics_port": 0, "steps": 600}
TRAP = "import pathlib\npathlib.Path('sprung').touch()\nfrom toy_envs import Match as Thing\n"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        rollcast.train(env="CartPole-v1", run_dir="run", **SMALL)
        result = in_process("export", "run", "--hub", "--out", "shared", "--episodes", 20)
        assert result.exit_code == 0, result.output
    return home / "shared"


@pytest.fixture
def hub(monkeypatch):
    """Returns the stand-in's models, for the test to fill, and the requests that it has had."""
    with serving_hub(models := {}) as (url, requests):
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HOME", str(Path("hf").absolute()))
        yield models, requests


def test_the_folder_has_a_card_scores_a_video_and_nothing_of_its_machine(shared):
    played = rollcast.evaluate(shared.parent / "run", 20)
    card = huggingface_hub.ModelCard.load(shared / "README.md")
    (score,) = card.data.eval_results
    assert (card.data.library_name, score.dataset_name) == ("rollcast", "CartPole-v1")
    assert score.metric_value.startswith(f"{played.mean_return:.2f} +/-")
    assert json.loads((shared / "results.json").read_text())["returns"] == played.returns
    with av.open(str(shared / "replay.mp4")) as video:
        assert len(list(video.decode(video=0))) > 5
    assert (shared / "policy.onnx").is_file()
    assert not any(bytes(shared.parent) in file.read_bytes() for file in shared.iterdir())
    assert rollcast.evaluate(shared, 20) == played
    refused = in_process("export", shared.parent / "run", "--hub", "--out", shared)
    assert refused.exit_code == 2 and "already there" in refused.output


def test_a_hub_id_is_played_loaded_and_trained_from(shared, hub, start):
    models, requests = hub
    models["someone/pole"] = shared
    expected = rollcast.evaluate(shared, 3)
    assert json.loads(
        start("rollcast", "eval", "someone/pole", "--episodes", 3, "--json")
        .exits()
        .splitlines()[-1]
    ) == json.loads(expected.to_json())
    code = "import rollcast; print(rollcast.load_policy('hf://someone/pole@main').value([0] * 4))"
    assert float(start("python", "-c", code).exits().split()[-1]) == pytest.approx(
        rollcast.load_policy(shared).value([0] * 4)
    )
    frozen = "--set=algo.lr=0", "--updates", 1, "--run-dir", "run", "--metrics-port", 0
    start("rollcast", "train", "--init-from", "someone/pole", *frozen).exits()
    assert (
        summary_of("run")["weights_sha256"] == summary_of(shared.parent / "run")["weights_sha256"]
    )
    assert "did not give someone/else" in start("rollcast", "eval", "someone/else").exits(2)
    assert {method for method, _ in requests} == {"GET", "HEAD"}
    assert not any(path.endswith((".mp4", ".onnx")) for _, path in requests)

    count = len(requests)
    assert "no checkpoint in runs/typo" in start("rollcast", "eval", "runs/typo").exits(2)
    assert len(requests) == count


@cases(
    "change",
    {
        "env": lambda config: config["env"].update(id="trap:Thing"),
        "wrapper": lambda config: config["env"].update(wrappers=[{"trap:Thing": {}}]),
        "variable": lambda config: config["env"].update(kwargs={"a": {"from_variable": "HOME"}}),
        "mapper": lambda config: config.update(policy_of="trap:Thing"),
        "model": lambda config: config["model"].update(custom="trap:Thing"),
        "encoder": lambda config: config["model"].update(encoder="trap.py:Thing"),
        "algorithm": lambda config: config["algo"].update(name="trap:Thing"),
        "schedule": lambda config: config["algo"].update(lr="trap:Thing"),
        "policy": lambda config: config["policies"].update(
            kwargs={"agents": [], "frozen": False, "algo": {"name": "trap:Thing"}, "model": {}}
        ),
    },
)
def test_no_code_that_a_folder_names_runs_without_consent(shared, change):
    change((checkpoint := read_checkpoint(shared)).config)
    shutil.copytree(shared, "theirs")
    # Its author has taken away the mark that Rollcast gives a shared policy.
    run = {"stats": {"steps": 1}, "working_directory": str(Path("theirs").absolute())}
    write_checkpoint(Path("theirs"), replace(checkpoint, run=run))
    for folder in (".", "theirs"):
        Path(folder, "trap.py").write_text(TRAP)
    bare_word = ["eval", "theirs", "--set", "env.kwargs.noisy=no"]
    commands = ["eval", "theirs"], bare_word, ["train", "--init-from", "theirs"]
    for words in (*commands, ["eval", shared, "--baseline", "theirs"]):
        result = in_process(*words)
        is_refused = result.exit_code == 2 and "--trust" in result.output
        assert is_refused or words not in commands, result.output
    assert not list(Path().rglob("sprung"))


def test_what_playing_does_not_need_is_dropped_unread(shared):
    checkpoint = read_checkpoint(shared)
    checkpoint.config.update(callbacks=["trap:Thing"], ship=".", self_play=None)
    checkpoint.config["algo"]["transforms"] = ["trap:Thing"]
    write_checkpoint(Path("theirs"), checkpoint)
    Path("trap.py").write_text(TRAP)
    assert rollcast.evaluate("theirs", 1).episodes == 1 and not Path("sprung").exists()


def test_ones_own_run_is_no_strangers_for_its_folders_name_or_ones_notes():
    rollcast.train(env="toy_envs:Match", run_dir="snapshots/a", **SMALL)
    Path("snapshots/a/README.md").write_text("The best so far.")
    assert rollcast.evaluate("snapshots/a", 1).episodes == 1


def test_an_own_env_needs_consent_or_to_be_named_and_its_secret_stays_behind():
    Path("mine.py").write_text(
        "import toy_envs\ndef make(api_key, pay, **_):\n    return toy_envs.Match(reward=pay)\n"
    )
    kwargs = {"api_key": "hunter2-secret", "pay": 2, "data": Path("mine.py").absolute()}
    kwargs |= {"auth": ("me", "hunter2-pair"), "credentials": {"pass": "hunter2-part"}}
    rollcast.train(env={"id": f"{Path.cwd()}/mine.py:make", "kwargs": kwargs}, run_dir="a", **SMALL)
    folder = rollcast.export_to_hub("a", "shared", 4)
    assert not (folder / "replay.mp4").exists() and (folder / "results.json").exists()
    for file in folder.iterdir():
        assert b"hunter2" not in (content := file.read_bytes()), file
        assert bytes(Path.cwd()) not in content, file
    assert "env.kwargs.api_key (a secret)" in (folder / "README.md").read_text()

    assert rollcast.load_policy(folder)([0.5]) in (0, 1)
    with pytest.raises(rollcast.UsageError, match="trust=True"):
        rollcast.load_policy(folder).make_env()
    with pytest.raises(rollcast.UsageError, match=r"api_key \(a secret\) is not stored"):
        rollcast.evaluate(folder, trust=True)
    own = rollcast.evaluate("a").returns
    key, expected = {"kwargs": dict.fromkeys(["api_key", "auth", "credentials"], "mine")}, own
    assert rollcast.evaluate(folder, env=key, trust=True).returns == expected
    assert rollcast.evaluate(folder, env=key | {"id": "mine.py:make"}).returns == expected


@cases(
    "settings",
    {
        "self-play": {"env": "classic/tictactoe-v3", "self_play": True},
        "policies": {"env": "foreign_envs:Pair", "policies": {"a": {"agents": "agent_0"}}},
        "replay": {"env": "toy_envs:MatchQuantity", "algo": "sac"},
    },
)
def test_other_kinds_of_run_play_the_same_from_their_folders(settings):
    summary = rollcast.train(**SMALL | settings)
    folder = rollcast.export_to_hub(summary, "shared", 4)
    assert rollcast.evaluate(folder, 4, trust=True) == rollcast.evaluate(summary, 4)
    assert rollcast.train(init_from=folder, trust=True, **SMALL | settings).steps
