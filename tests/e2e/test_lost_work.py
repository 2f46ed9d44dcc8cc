"""Nothing that a user made or trained is lost to --force, --resume or a kill."""

import json
import random
import shutil
import signal
from pathlib import Path

import pytest

import rollcast
from rollcast_learner.storage import finding
from rollcast_learner.storage.finding import find_checkpoint
from rollcast_learner.training.watchers import records
from support.processes import ANY_PORTS, ENDLESS, in_process, is_alive, sets, wait_until
from support.run_files import FOREIGN, SMALL, SMALL_FLAGS, everything, intact, plant, saved


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    checkpoint = {"every_updates": 2, "keep": 2}
    rollcast.train(SMALL, updates=6, checkpoint=checkpoint, run_dir=folder)
    return folder


@pytest.fixture
def run(original):
    """A finished run of 6 updates, with checkpoints after 4 and 6."""
    return Path(shutil.copytree(original, "run"))


def test_a_run_without_its_config_file_resumes_with_the_settings_of_its_checkpoint(run):
    before = find_checkpoint(run).config
    (run / "config.yaml").write_bytes(bytes(100))
    with pytest.raises(rollcast.UsageError, match="or move it away to resume"):
        rollcast.train(run_dir=run, resume=True, updates=7)
    (run / "config.yaml").unlink()
    assert rollcast.train(run_dir=run, resume=True, updates=7).updates == 7
    assert find_checkpoint(run).config == before | {"updates": 7}
    assert (run / "config.yaml").is_file()


def test_pruning_and_force_remove_only_what_rollcast_wrote(run):
    mine = [plant(run / name) for name in FOREIGN]
    mine += [plant(folder / "policy.onnx") for folder in saved(run)]
    rollcast.train(run_dir=run, resume=True, updates=8)
    assert [find_checkpoint(path).policies["default"].updates for path in saved(run)] == [6, 8]
    assert intact(mine)
    rollcast.train(SMALL, run_dir=run, force=True, updates=1)
    assert [find_checkpoint(path).policies["default"].updates for path in saved(run)] == [1]
    assert intact(mine)
    assert "Skipping" not in in_process("train", "--run-dir", run, "--resume", *ANY_PORTS).output


@pytest.mark.parametrize("name", ["learner.json", "starts.json", ".lock", "checkpoints"])
def test_a_users_file_that_has_one_of_rollcasts_names_is_never_overwritten(name):
    plant(Path("project", name))
    before = everything()
    with pytest.raises(rollcast.UsageError, match=f"{name} was not written by Rollcast"):
        rollcast.train(SMALL, run_dir="project", force=True, updates=1)
    assert everything() == before


def test_force_never_deletes_the_weights_that_it_starts_from(run):
    Path("latest").symlink_to(run)
    before = everything()
    for source in (run, "latest", run.absolute(), f"./{run}/", saved(run)[0]):
        for settings in ({"init_from": source}, {"policies": {"default": {"init_from": source}}}):
            with pytest.raises(rollcast.UsageError, match="--force would delete"):
                rollcast.train(run_dir=run, force=True, updates=1, **settings)
    assert everything() == before

    copy = shutil.copytree(saved(run)[-1], f"{saved(run)[-1]}-KEEP")
    assert rollcast.train(SMALL, init_from=copy, run_dir=run, force=True, updates=1).updates == 1
    assert find_checkpoint(copy).policies["default"].updates == 6

    shutil.copytree(run, "seeds/run-1")
    words = ("--runs", 2, "--init-from", "seeds/run-1", "--force", "--run-dir", "seeds")
    assert "--force would delete" in in_process("train", *words).output
    assert not Path("seeds/run-0").exists()


def test_the_old_run_stays_until_the_new_one_trains(run, start):
    before = everything()
    learner = start("learner", *ENDLESS, "--env", "CartPol-v1", "--force")
    assert learner.address
    start("actor", "--learner", "./run").exits(2)
    learner.signal(signal.SIGTERM)
    output = learner.exits(0)
    assert "the run in run stays" in output and "--resume" not in output
    assert everything() == before

    learner = start("learner", *ENDLESS, "--env", "CartPole-v1", "--force", "--updates", 2)
    assert learner.address
    start("actor", "--learner", "./run").exits(0)
    learner.exits(0)
    assert find_checkpoint(run).config["env"]["id"] == "CartPole-v1"
    assert "id: CartPole-v1" in (run / "config.yaml").read_text()
    assert (run / "log.txt").read_text() == learner.output


@pytest.mark.parametrize("loss", ["missing", "empty", "dangling"])
@pytest.mark.parametrize("left", [".saved", "summary.json", "metrics.jsonl"])
def test_a_resume_that_cannot_see_its_checkpoints_is_refused(run, loss, left):
    """A run that was killed has no summary, and one of release 0.1.0 has no `.saved`."""
    report = {"steps": 9000, "seconds": 400.0, "checkpoint_age_seconds": 100.0}
    (run / "metrics.jsonl").write_text(json.dumps(report) + "\n")
    for name in {".saved", "summary.json", "metrics.jsonl"} - {left}:
        (run / name).unlink(missing_ok=True)
    shutil.rmtree(run / "checkpoints")
    if loss == "empty":
        (run / "checkpoints").mkdir()
    if loss == "dangling":
        (run / "checkpoints").symlink_to("unmounted/checkpoints")
    before = everything()
    refused = in_process("train", *ANY_PORTS, "--run-dir", run, "--resume")
    assert refused.exit_code == 2 and "Mount or restore" in refused.output
    assert everything() == before


def test_records_are_set_aside_where_there_never_was_a_checkpoint(start):
    never = sets(checkpoint__every_seconds="null", report_seconds=0.01)
    train = start("rollcast", "train", *ENDLESS, *SMALL_FLAGS, *never)
    train.train_on()
    train.kill()
    before = {name: Path("run", name).read_bytes() for name in ("episodes.csv", "metrics.jsonl")}
    assert "has not saved one yet" in in_process("eval", "run").output
    assert rollcast.train(run_dir="run", resume=True, updates=1).updates == 1
    assert {name: Path("run/set_aside/start-1", name).read_bytes() for name in before} == before


def test_records_are_set_aside_when_a_resume_goes_back_past_the_last_checkpoint(run):
    rollcast.train(run_dir=run, resume=True, updates=8)
    assert not (run / "set_aside").exists()
    episodes = (run / "episodes.csv").read_bytes()
    shutil.rmtree(saved(run)[-1])
    assert rollcast.train(run_dir=run, resume=True, updates=6).updates == 6
    assert (run / "set_aside/start-2/episodes.csv").read_bytes() == episodes


def test_a_kill_early_in_a_run_costs_little_under_the_default_settings(start):
    train = start("rollcast", "train", *ENDLESS, *SMALL_FLAGS)
    first = wait_until(lambda: saved("run"))
    wait_until(lambda: (now := saved("run")) and first[0] not in now)
    train.kill()
    assert 0 < find_checkpoint("run").run["stats"]["seconds"] < 300
    assert rollcast.evaluate("run", 1).mean_return >= 0


def test_an_early_checkpoint_pushes_out_none_that_the_user_asked_for(monkeypatch):
    for name, value in {"_MIN_INTERIM_SECONDS": 0, "_INTERIM_SHARE": 0}.items():
        monkeypatch.setattr(records, name, value)
    monkeypatch.setattr(records, "_MAX_SAVING_SHARE", float("inf"))
    rollcast.train(SMALL, updates=12, checkpoint={"every_updates": 4, "keep": 3}, run_dir="run")
    updates = [find_checkpoint(path).policies["default"].updates for path in saved("run")]
    assert updates == [4, 8, 12]


@pytest.mark.parametrize("removed", ["checkpoint.json", "policy-0.safetensors"])
def test_a_reader_takes_the_successor_of_a_checkpoint_that_is_pruned_under_it(
    run, monkeypatch, caplog, removed
):
    older, newer = saved(run)
    newer.rename("coming")
    read = finding.read_checkpoint

    def read_while_pruning(folder, with_data):
        if folder == older:
            Path("coming").rename(newer)
            (older / removed).unlink()
        return read(folder, with_data)

    monkeypatch.setattr(finding, "read_checkpoint", read_while_pruning)
    assert find_checkpoint(run).policies["default"].updates == 6
    assert not caplog.messages


def test_a_live_run_that_keeps_one_checkpoint_can_always_be_read(start, caplog):
    settings = sets(checkpoint__every_updates=1, checkpoint__keep=1, callbacks="[]")
    start("rollcast", "train", *ENDLESS, *SMALL_FLAGS, *settings)
    wait_until(lambda: saved("run"))
    seen = set()
    while len(seen) < 50:
        seen.add(find_checkpoint("run").run["stats"]["steps"])
    assert not caplog.messages


@pytest.mark.parametrize("name", ["results.csv", "best.yaml"])
def test_a_sweep_does_not_overwrite_the_users_own_results(name):
    Path("sweep.yaml").write_text("{updates: 1, sweep: {seeds: 1, parameters: {envs: [4]}}}")
    plant(Path("results", name))
    before = everything()
    refused = in_process("sweep", "sweep.yaml", "--sweep-dir", "results")
    assert refused.exit_code == 2 and f"{name} is not from a sweep" in refused.output
    assert everything() == before


def test_a_plot_replaces_an_earlier_plot_but_not_the_users_own_picture(run):
    assert [in_process("plot", run).exit_code for _ in range(2)] == [0, 0]
    mine = plant(Path("curves.png"))
    assert in_process("plot", run).exit_code == 2 and intact([mine])
    assert in_process("plot", run, "--out", mine).exit_code == 0


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_of_commands_foreign_files_stay_and_a_refusal_changes_nothing(start, seed):
    chance, runs, mine = random.Random(seed), [Path("a"), Path("deep/b")], []
    begun, outcomes = set(), []
    every = sets(checkpoint__every_updates=2, checkpoint__keep=1, report_seconds=0.05)
    while len(outcomes) < 12 or not {"refused", "finish", "stop", "kill"} <= set(outcomes):
        run, other = chance.sample(runs, 2)
        if chance.random() < 0.7:
            places = [run / name for name in FOREIGN]
            places += [folder / "policy.onnx" for folder in saved(run) for _ in range(4)]
            mine.append(plant(chance.choice(places)))
        mode = chance.choice([None, "--resume", "--resume", "--force", "--force"])
        source = chance.choice([None, None, None, run, other, *saved(run)[:1]])
        broken = chance.random() < 0.15
        ending = chance.choice(["finish", "stop", "kill"])
        words = ["rollcast", "train", *ANY_PORTS, *SMALL_FLAGS, *every, "--run-dir", run]
        words += [*filter(None, [mode]), *(["--init-from", source] if source else [])]
        words += sets(model__encoder="nowhere:Net") if broken else []
        updates = find_checkpoint(run).run["stats"]["updates"] if saved(run) else 0
        words += ["--updates", updates + 3 if ending == "finish" else 10**9]

        # A resume that finds a checkpoint has no use for its source.
        reads_source = source and not (mode == "--resume" and saved(run))
        refused = (
            broken
            or (run in begun and not mode)
            or (source and source != other and mode == "--force")
            or (reads_source and source in runs and not saved(source))
        )
        before, others = everything(), everything(other)
        command = start(*words)
        if refused:
            command.exits(2)
            assert everything() == before
        elif ending == "finish":
            command.exits(0)
        else:
            command.train_on(chance.choice([1, 5]))
            if chance.random() < 0.3:
                assert "Another learner" in start(*words).exits(1)
            actors = command.children()
            command.signal(signal.SIGTERM if ending == "stop" else signal.SIGKILL)
            command.exits(0 if ending == "stop" else -signal.SIGKILL)
            wait_until(lambda actors=actors: not any(is_alive(each.pid) for each in actors))
        outcomes.append("refused" if refused else ending)
        begun |= set() if refused else {run}
        assert intact(mine)
        assert everything(other) == others
        if not refused and (ending != "kill" or (mode == "--resume" and updates)):
            assert find_checkpoint(run).run["stats"]["updates"] >= updates * (mode == "--resume")
