"""`rollcast import-mlagents`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, ScalarNode

from rollcast.mlagents.conversion import convert, format_report
from rollcast_common.errors import UsageError
from rollcast_learner.app.config.layers import ConfigLayer, merge
from rollcast_learner.app.config.validation import validate
from rollcast_learner.core.config import yaml_text
from support.cases import cases
from support.processes import in_process

FIXTURES = Path(__file__).with_name("mlagents_files")
OLD = ("flat.yaml", "--curriculum", "lessons", "--sampler", "sampler.yaml")
PLAIN = "behaviors:\n  Ant:\n    trainer_type: ppo\n"


@pytest.fixture(autouse=True)
def _among_the_fixtures(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def invoke(*words, text=None):
    if text is not None:
        Path("in.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        words = ("in.yaml", *words)
    return in_process("import-mlagents", *words)


def imported(*words, text=None):
    """The config as `rollcast train` reads it, and the report on one line."""
    result = invoke(*words, "--force", text=text)
    assert result.exit_code == 0, result.output
    return validate(merge([ConfigLayer.from_file(Path("run.yaml"))])), " ".join(
        result.output.split()
    )


def refusal(*words, text=None):
    result = invoke(*words, text=text)
    assert result.exit_code == 2
    assert not Path("run.yaml").exists()
    return result.output


def test_a_behaviours_settings_keep_their_meaning():
    config, _ = imported("current.yaml")
    assert config.algo.model_dump(exclude_unset=True) == {
        "name": "ppo",
        "optimizer": "adam",
        "advantage_floor": 0,
        "entropy_max_std": None,
        "unroll_length": 50,
        "batch_size": 2000,
        "minibatches": 20,
        "epochs": 5,
        "lr": {"start": 1e-3, "end": 0},
        "clip": {"start": 0.3, "end": 0.1},
        "entropy": {"start": 0.02, "end": 1e-5},
        "gamma": 0.99,
        "gae_lambda": 0.9,
        "value_clip": 0.3,
        "max_kl": None,
        "max_grad_norm": None,
        "normalize_rewards": False,
    }
    assert (config.model.hidden, config.model.normalize_observations) == ((48, 48, 48), True)

    courier = config.for_policy("Courier")
    algo, model = courier.algo, courier.model
    assert (algo.unroll_length, algo.batch_size, algo.gamma) == (20, 2000, 0.8)
    # The defaults had settled beta's schedule before this behaviour made the rate constant.
    assert (algo.lr.end, algo.clip.end, algo.entropy.end) == (1e-3, 0.3, 1e-5)
    assert (model.recurrent, model.recurrent_size) == ("lstm", 32)
    assert (model.cnn, model.shared_trunk, model.hidden) == ("resnet", True, (48, 48, 48))


def test_the_runs_settings_keep_their_meaning():
    config, _ = imported("current.yaml")
    assert (config.env.id, config.actors, config.envs) == ("unity:builds/Depot", 1, 3)
    assert config.env.kwargs == {
        "base_port": 6100,
        "args": ["--level", "010"],
        "num_areas": 4,
        "timeout_seconds": 90,
        "width": 320,
        "height": 200,
        "quality_level": 1,
        "time_scale": 12.5,
        "target_frame_rate": -1,
        "capture_frame_rate": 30,
        "no_graphics": True,
    }
    assert config.steps == 300_000 + 100_000 + 60_000
    assert config.checkpoint.every_steps == 7000 + 100_000 // 2 + 500_000
    assert (config.checkpoint.keep, config.checkpoint.every_seconds) == (9, None)
    assert (config.seed, config.device, config.run_dir) == (0, "cpu", "runs/depot")
    assert (config.supervision.restarts, config.debug) == (7, True)


def test_the_editor_is_one_player_unless_a_build_is_named():
    text = PLAIN + "env_settings: {num_envs: 4, base_port: 7000, seed: -1}"
    config, notes = imported(text=text)
    assert (config.env.id, config.env.kwargs, config.envs, config.seed) == ("unity:", {}, 1, None)
    assert "num_envs (line 4), base_port (line 4) It is for builds." in notes
    config, _ = imported("--env", "a b/Game", text=text)
    assert (config.env.id, config.envs) == ("unity:a b/Game", 4)
    assert config.env.kwargs == {"base_port": 7000}


def test_poca_and_self_play_keep_their_settings():
    config, _ = imported("current.yaml")
    assert config.for_policy("Guard").algo.name == "poca"
    self_play = config.self_play
    assert (self_play.pool, self_play.current, self_play.snapshot_steps) == (4, 0.5, 20_000)


def test_each_behaviour_keeps_its_own_reward_signals():
    config, notes = imported("current.yaml")
    courier, guard, crane = map(config.for_policy, ("Courier", "Guard", "Crane"))
    icm = {"method": "icm", "weight": 0.05, "gamma": 0.99, "lr": 3e-4, "hidden": (16, 16)}
    assert (courier.curiosity.model_dump(), courier.reward_weight) == (icm, 2)
    assert (guard.curiosity, guard.demonstrations, guard.reward_weight) == (None, None, 1)
    shown = crane.demonstrations
    assert (shown.path, shown.cloning, shown.replay) == (["crane.demo"], None, False)
    assert (shown.gail.actions, shown.gail.weight.start, crane.reward_weight) == (False, 1, 0)
    assert "demo_path" in notes.partition("No counterpart")[0]


def test_cloning_and_rnd_are_carried_over():
    text = PLAIN + (
        "    reward_signals: {extrinsic: {gamma: 0.9}, rnd: {strength: 0.01, gamma: 0.8}}\n"
        "    behavioral_cloning: {demo_path: a.demo, strength: 0.5, steps: 700, batch_size: 64}"
    )
    ant = imported(text=text)[0].for_policy("Ant")
    assert (ant.curiosity.method, ant.curiosity.gamma, ant.curiosity.lr) == ("rnd", 0.8, 1e-4)
    cloning = {"pretrain_steps": 0, "weight": 0.5, "fade_steps": 700, "batch_size": 64}
    assert (ant.demonstrations.cloning.model_dump(), ant.demonstrations.gail) == (cloning, None)


def test_the_flat_formats_curiosity_and_offline_cloning_are_carried_over():
    text = Path("flat.yaml").read_text().replace("use_recurrent: true", "use_curiosity: true")
    config, _ = imported(text=text)
    diver, pupil = map(config.for_policy, ("Diver", "Pupil"))
    assert (diver.curiosity.weight.start, diver.curiosity.gamma) == (0.1, 0.97)
    assert (pupil.algo.name, pupil.demonstrations.path) == ("bc", ["dives.demo"])


def test_sections_for_other_scenes_do_not_add_to_the_steps():
    assert imported("flat.yaml")[0].steps == 70_000
    assert imported("flat.yaml", "--behavior=Diver", "--behavior=Shark")[0].steps == 110_000


def test_a_rounded_batch_keeps_its_number_of_minibatches():
    sizes = "    time_horizon: 1000\n    hyperparameters: {batch_size: 2048, buffer_size: 20480}"
    algo = imported(text=PLAIN + sizes)[0].algo
    assert (algo.batch_size, algo.minibatches) == (20_000, 10)


def test_other_trainers_become_ppo_and_that_is_said_first():
    assert imported("current.yaml")[0].for_policy("Guard").algo.epochs == 5
    config, notes = imported(
        text=Path("current.yaml").read_text().replace("type: sac", "type: dqn")
    )
    crane = config.for_policy("Crane")
    assert (crane.algo.epochs, crane.algo.lr.start, crane.algo.batch_size) == (3, 3e-4, 10250)
    assert crane.model.hidden == (48, 48, 48)
    assert "- buffer_size (line 57), tau (line 58) It is tuned for dqn" in notes


SAC = """\
behaviors:
  Arm:
    trainer_type: sac
    hyperparameters: {batch_size: 64, buffer_size: 7000, buffer_init_steps: 500, tau: 0.01,
      steps_per_update: 20, init_entcoef: 0.05, save_replay_buffer: false, num_epoch: 4}
    network_settings: {memory: {sequence_length: 12, memory_size: 64}}
    reward_signals: {extrinsic: {gamma: 0.9}}
  Leg:
    hyperparameters: {learning_rate: 3e-4, learning_rate_schedule: constant}
    reward_signals: {extrinsic: {gamma: 0.9}}
"""


def test_sac_keeps_its_settings_beside_a_behaviour_with_ppo():
    config, notes = imported(text=SAC)
    arm, leg = config.for_policy("Arm"), config.for_policy("Leg")
    assert arm.algo.model_dump(exclude_unset=True) == {
        "name": "sac",
        "lr": 3e-4,
        "gamma": 0.9,
        "tau": 0.01,
        "initial_temperature": 0.05,
        "replay": {
            "capacity": 7000,
            "batch_size": 64,
            "ratio": 0.05,
            "warmup": 500,
            "n_step": 1,
            "sequence_length": 12,
        },
        "pessimism": 1,
        "policy_delay": 1,
        "continuous_entropy": -1,
        "discrete_entropy": 0.2,
        "max_grad_norm": None,
        "normalize_rewards": False,
    }
    assert (arm.model.recurrent, arm.model.recurrent_size, leg.model.recurrent) == (
        "lstm",
        32,
        None,
    )
    assert (leg.algo.name, leg.algo.gamma, leg.algo.lr.end) == ("ppo", 0.9, 3e-4)
    assert "num_epoch (line 5) It is for another trainer" in notes
    crane = imported("current.yaml")[0].for_policy("Crane").algo
    assert (crane.name, crane.replay.capacity, crane.tau, crane.gamma) == (
        "sac",
        900_000,
        0.01,
        0.99,
    )


def test_a_behaviour_without_any_reward_or_recording_is_pointed_out():
    _, notes = imported(text=PLAIN + "    reward_signals: {extrinsic: {strength: 0}}")
    assert "The reward_signals at line 4 leave no reward to learn from" in notes
    refused = invoke(text=PLAIN + "    reward_signals: {gail: {strength: 1}}")
    assert refused.exit_code == 2 and "gail has no demo_path" in refused.output


def test_environment_parameters_become_curricula():
    config, _ = imported("current.yaml")
    assert config.curricula["fixed"].values(0) == {
        "gravity": -3.5,
        "wind": {"gaussian": [2, 0.5]},
        "load": {"ranges": [[1, 4], [10, 40]]},
    }
    assert config.curricula["distance"].model_dump() == {
        "parameters": {"distance": [3, {"uniform": [4, 12]}, 25]},
        "thresholds": [1.5, 0.6],
        "measure": ["reward", "progress"],
        "min_lesson_length": [30, 0],
        "smoothing": [0.25, 0],
        "policy": ["Courier", "Guard"],
    }


def test_the_old_flat_format_is_converted():
    config, notes = imported("flat.yaml")
    assert (list(config.policies), config.steps) == (
        ["Diver", "Snorkeler", "Shark", "Pupil"],
        70_000,
    )
    algo = config.algo
    assert (algo.gamma, algo.minibatches, algo.unroll_length) == (0.97, 20, 40)
    assert (algo.lr.end, algo.clip.end, algo.entropy.end) == (2e-4, 0.1, 1e-5)
    diver, alias, shark = (config.for_policy(name) for name in ("Diver", "Snorkeler", "Shark"))
    assert (diver.model.recurrent_size, diver.algo.unroll_length) == (48, 10)
    assert (alias.algo, alias.model) == (diver.algo, diver.model)
    assert (shark.model.hidden, shark.model.recurrent, shark.algo.gamma) == ((24,), None, 0.5)
    assert "time_horizon: (line 28) ML-Agents passed over it too. Did you mean 'time_h" in notes
    assert "hidden_units (line 33) It is set again" in notes


def test_old_curricula_and_samplers_are_converted():
    config, notes = imported(*OLD)
    assert config.steps == 70_000 + 40_000
    assert config.parameters_of({"fixed": 0, "Diver": 2, "Shark": 0}) == {
        "murk": {"uniform": [0.2, 0.9]},
        "depth": 9,
        "current": 0.4,
        "speed": 3,
    }
    diver = config.curricula["Diver"]
    assert (diver.thresholds, diver.min_lesson_length, diver.policy) == ([2, 6.5], [20], ["Diver"])
    assert config.curricula["Shark"].measure == ["progress"]
    assert "depth (sampler.yaml line 6) depth is set at lessons/Diver.json:7 too" in notes


def test_a_curriculum_is_the_same_in_each_of_its_old_places():
    lessons = {"Diver": json.loads(Path("lessons/Diver.json").read_text())}
    Path("one.yaml").write_text(yaml_text.write(lessons))
    inline = "behaviors: {Diver: {}}\n" + yaml_text.write({"curriculum": lessons})
    expected = {"Diver": imported(*OLD)[0].curricula["Diver"]}
    assert imported("flat.yaml", "--curriculum", "one.yaml")[0].curricula == expected
    assert imported("flat.yaml", "--curriculum", "lessons/Diver.json")[0].curricula == expected
    shutil.copy("lessons/Diver.json", "any.json")
    named = imported("flat.yaml", "--curriculum", "any.json", "--behavior", "Diver")[0]
    assert named.curricula == expected
    assert imported(text=inline)[0].curricula == expected


def test_behaviours_can_be_chosen():
    config, notes = imported(*OLD, "--behavior", "Shark")
    assert (list(config.policies), config.steps) == (["Shark"], 40_000)
    assert list(config.curricula) == ["fixed", "Shark"]
    assert "Diver (line 25), Snorkeler (line 30), Pupil (line 40) --behavior does not" in notes
    assert "no section for Sharc" in imported("flat.yaml", "--behavior", "Sharc")[1]
    Path("run.yaml").unlink()
    assert "Did you mean 'Ant'?" in refusal("--behavior", "Ants", text=PLAIN)


def test_a_policy_does_not_inherit_what_only_the_first_behaviour_has():
    network = "{memory: {}, vis_encode_type: fully_connected}"
    config, _ = imported(text=f"behaviors: {{A: {{network_settings: {network}}}, B: {{}}}}")
    first, second = (config.for_policy(name).model for name in "AB")
    assert (first.recurrent, first.image_layout) == ("lstm", "flat")
    assert (second.recurrent, second.image_layout) == (None, "auto")


@cases(
    ("buffer", "batch", "horizon", "expected"),
    {
        "rounded up": (2024, 64, 128, (128, 2048, 31)),
        "horizon over buffer": (256, 32, 1000, (256, 256, 8)),
        "batch over buffer": (60, 512, 8, (8, 64, 1)),
    },
)
def test_sizes_that_do_not_divide_are_rounded(buffer, batch, horizon, expected):
    sizes = f"    hyperparameters: {{buffer_size: {buffer}, batch_size: {batch}}}\n"
    algo = imported(text=f"{PLAIN}{sizes}    time_horizon: {horizon}")[0].algo
    assert (algo.unroll_length, algo.batch_size, algo.minibatches) == expected


def test_recurrent_minibatches_are_whole_unrolls():
    more = "    hyperparameters: {batch_size: 4}\n    network_settings: {memory: {}}"
    algo = imported(text=PLAIN + more)[0].algo
    assert algo.minibatches == algo.batch_columns == 160


MESSY = """\
behaviors:
  No: &base {trainer_type: PPO, time_horizon: "32", max_steps: 1_000}
  1e3:
    <<: *base
    max_steps: 2.0E+3
  "é: #1": *base
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_messy_file_is_read_in_any_encoding(encoding):
    config, _ = imported(text=MESSY.replace("\n", "\r\n").encode(encoding))
    assert (list(config.policies), config.steps) == (["No", "1e3", "é: #1"], 4000)
    assert config.for_policy("1e3").algo.unroll_length == 32


def test_the_report_is_printed_on_an_ascii_terminal():
    Path("in.yaml").write_text(PLAIN + "größe: 1", encoding="utf-8")
    result = in_process("import-mlagents", "in.yaml", encoding="ascii")
    assert (result.exit_code, "gr\\xf6\\xdfe (line 4)" in result.output) == (0, True)
    assert "größe (line 4)" in Path("run.yaml").read_text(encoding="utf-8")


def test_a_key_cannot_break_out_of_its_comment():
    config, notes = imported(text=PLAIN + '"x\\nseed: 5\\u2028port: 1\\e[2J": 1')
    assert (config.seed, config.port, "\x1b" in notes) == (None, None, False)


def test_a_misplaced_key_is_pointed_to_its_section():
    _, notes = imported(text=PLAIN + "    batch_size: 8\n    max_step: 5\n  default: {}\n")
    assert "batch_size (line 4) ML-Agents does not look for it here, but under hyperp" in notes
    assert "max_step (line 5) ML-Agents has no such setting. Did you mean 'max_steps'?" in notes
    assert "Defaults go under default_settings" in notes


def lesson(criteria):
    lessons = f"[{{value: 1, completion_criteria: {criteria}}}, {{value: 2}}]"
    return f"{PLAIN}environment_parameters:\n  size:\n    curriculum: {lessons}"


def old_lessons(rest):
    return f"{PLAIN}curriculum:\n  Ant: {{measure: progress, {rest}}}"


@cases(
    ("text", "message"),
    {
        "empty": ("", ":1: the file has no settings"),
        "tab": ("behaviors:\n\tAnt: {}", ":2: YAML does not allow a tab"),
        "no-break space": ("behaviors:\n  A:\xa0x\n  B: {}", ":3: mapping values are not allowed"),
        "markdown fence": (f"```yaml\n{PLAIN}```", ":1: found character '`'"),
        "slash comment": (f"// mine\n{PLAIN}", ":2: mapping values are not allowed"),
        "unknown trainer": (
            PLAIN.replace("ppo", "ppo."),
            ":3: trainer_type should be one of ppo, poca, sac",
        ),
        "another kind of file": ("steps: 5", ":1: this is no ML-Agents trainer file"),
        "no behaviour": ("behaviors:\nAnt:\n  trainer_type: ppo", ":1: there is no behaviour"),
        "british spelling": (
            "behaviours:\n  Ant: {trainer_type: ppo}",
            ":1: behaviours should be `behaviors`",
        ),
        "no behaviors key": ("Ant: {trainer_type: ppo}", ":1: `behaviors` is missing"),
        "curriculum file": (
            "Ant: {thresholds: [1]}",
            ":1: this is a curriculum file. Give it as --curriculum",
        ),
        "alias loop": ("default: {trainer: ppo}\nA: A", ":2: A stands for 'A', which leads back"),
        "unknown alias": (
            "default: {trainer: ppo}\nA: defualt",
            ":2: A stands for 'defualt', which is no section",
        ),
        "comma in number": (
            PLAIN + "    max_steps: 500,000",
            ":4: max_steps should be a number, written like",
        ),
        "infinite": (PLAIN + "    max_steps: .inf", ":4: max_steps should be a number"),
        "zero horizon": (PLAIN + "    time_horizon: 0", ":4: time_horizon should be at least 1"),
        "fraction": (PLAIN + "    time_horizon: 6.5", ":4: time_horizon should be a whole number"),
        "list for a section": (
            PLAIN + "    hyperparameters: [1]",
            ":4: hyperparameters should have `key: value`",
        ),
        "text for a flag": (
            PLAIN + "    network_settings: {normalize: si}",
            ":4: normalize should be true or false",
        ),
        "unknown encoder": (
            PLAIN + "    network_settings: {vis_encode_type: resnt}",
            "Did you mean 'resnet'?",
        ),
        "lesson of unknown behaviour": (
            lesson("{behavior: Antt}"),
            ":6: the trainer file has no behaviour 'Antt'. Did you",
        ),
        "misspelt criterion": (
            lesson("{behaviour: Ant}"),
            ":6: completion_criteria has no behavior. Is it misspelt",
        ),
        "no criteria": (lesson("null"), ":6: curriculum has no completion_criteria"),
        "too few values": (
            old_lessons("thresholds: [0.5], parameters: {a: [1]}"),
            ":5: a has 1 value(s), but 1",
        ),
        "progress over 1": (
            old_lessons("thresholds: [50], parameters: {a: [1, 2]}"),
            ":5: progress runs from 0 to",
        ),
        "long name": (
            f"behaviors:\n  {'A' * 101}: {{}}",
            ":2: a behaviour's name should be at most 100",
        ),
    },
)
def test_bad_files_are_refused_with_their_line(text, message):
    output = refusal(text=text)
    assert output.startswith("error: in.yaml:")
    assert message in output


def test_all_problems_come_at_once():
    output = refusal(text=PLAIN + "    max_steps: many\n    hyperparameters: {lambd: 2}")
    assert all(part in output for part in ("2 problems", "in.yaml:4", "in.yaml:5"))


def test_a_missing_input_is_refused():
    assert "Cannot read" in refusal("absent.yaml")
    assert "Cannot read" in refusal("flat.yaml", "--curriculum", "absent")
    assert "has no curriculum" in refusal("flat.yaml", "--curriculum", ".")


def test_nothing_is_overwritten_unasked():
    Path("run.yaml").write_text("mine")
    result = invoke(text=PLAIN)
    assert (result.exit_code, Path("run.yaml").read_text()) == (2, "mine")
    assert "--force" in result.output
    result = invoke("--out", "in.yaml", "--force", text=PLAIN)
    assert (result.exit_code, Path("in.yaml").read_text()) == (2, PLAIN)
    assert "Cannot write" in invoke("--out", "run.yaml/inner.yaml", text=PLAIN).output


def test_what_rollcast_would_refuse_is_not_written(monkeypatch):
    monkeypatch.setattr("rollcast.mlagents.behaviours._INITIAL_LOG_STD", "wide")
    assert "initial_log_std should be a number" in refusal(text=PLAIN)


@cases("words", {"current format": ("current.yaml",), "flat format": OLD})
def test_the_file_has_the_whole_report(words):
    shown = invoke(*words).output.rpartition("\n\nWrote ")[0]
    assert len(shown.splitlines()) > 20
    assert shown in re.sub(r"(?m)^# ?", "", Path("run.yaml").read_text())


# Nothing is dropped in silence. These two take no word of the importer's for what it has read:
# they edit the files, and look at the config and at the text of the report.

INPUTS = {
    "current.yaml": (Path("current.yaml"),),
    **dict.fromkeys(
        ("flat.yaml", "sampler.yaml", "lessons/Diver.json", "lessons/Shark.v2.json"),
        (Path("flat.yaml"), Path("lessons"), Path("sampler.yaml")),
    ),
}
OTHER_WORDS = {
    "true": "false",
    "yes": "no",
    "false": "true",
    "constant": "linear",
    "ppo": "sac",
    "reward": "progress",
    "Courier": "Crane",
    "Guard": "Crane",
    "Diver": "Shark",
    "cpu": "cuda",
}


def walk(node, keys=()):
    """Each node, with the (key, line) of all that it is under."""
    yield node, keys
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield from walk(value, (*keys, (key.value, key.start_mark.line + 1)))
    elif not isinstance(node, ScalarNode):
        for item in node.value:
            yield from walk(item, keys)


def is_listed(conversion, file, keys):
    found = re.findall(
        r"(\S+) \((\S+ )?lines? ([\d, ]+)\)", " ".join(format_report(conversion).split())
    )
    return any(
        (key, int(line)) in keys or (key == file.name and name)
        for key, name, lines in found
        if (name.strip() or conversion.files[0].name) == file.name
        for line in lines.split(",")
    )


@pytest.fixture
def edited():
    """Converts with a part of one file replaced; None if that is refused."""

    def edited(file, start, end, new):
        text = file.read_text()
        file.write_text(text[:start] + new + text[end:])
        try:
            return convert(*INPUTS[file.as_posix()])
        except UsageError:
            return None
        finally:
            file.write_text(text)

    return edited


def nodes_of(file):
    return list(walk(YAML(typ="safe", pure=True).compose(file.read_text())))


@pytest.mark.parametrize("name", INPUTS)
def test_each_value_is_listed_or_decides_the_config(name, edited):
    file, before = Path(name), convert(*INPUTS[name])
    silent, tried = [], 0
    for node, keys in nodes_of(file):
        if not isinstance(node, ScalarNode) or is_listed(before, file, keys):
            continue
        if node.tag.endswith(("int", "float")):
            value = float(node.value)
            other = str(value / 2 if 0 < value < 1 else abs(value) * 2 + 1)
        else:
            other = OTHER_WORDS.get(node.value, "other")
        after = edited(file, node.start_mark.index, node.end_mark.index, other)
        tried += 1
        if after and after.settings == before.settings:
            silent.append(keys[-1])
    assert tried
    assert silent == []


@pytest.mark.parametrize("name", INPUTS)
def test_a_new_key_anywhere_is_listed_used_or_refused(name, edited):
    file, before = Path(name), convert(*INPUTS[name])
    listed = 0
    for node, keys in nodes_of(file):
        if isinstance(node, MappingNode):
            at = node.value[0][0].start_mark
            new = '"novel": 1' + (", " if node.flow_style else "\n" + " " * at.column)
            after = edited(file, at.index, at.index, new)
            if after and after.settings == before.settings:
                assert is_listed(after, file, (*keys, ("novel", at.line + 1))), keys
                listed += 1
    assert listed
