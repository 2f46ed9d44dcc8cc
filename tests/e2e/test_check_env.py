"""`rollcast check-env`."""

import signal

from support.cases import cases


@cases(
    ("env", "status", "words"),
    {
        "images": (
            "doorkey",
            0,
            ["channels_last, 3 channel(s) of 7x7, by the small CNN", "steps/s"],
        ),
        "sound": ("CartPole-v1", 0, ["observation: box float32[4]", "No problems found"]),
        "sloppy": (
            "toy_envs:Sloppy",
            0,
            ["leaves its space at step 0", "super().reset(seed=seed)"],
        ),
        "nan reward": ("toy_envs:PaysNaN", 1, ["reward is NaN"]),
        "crash": ("toy_envs:Crashes", 1, ["the simulator is on fire"]),
    },
)
def test_check_env(env, status, words, capsys):
    from rollcast.checking import check, config_for

    assert check(config_for(env, []), seconds=0) == status
    output = capsys.readouterr().out
    assert [word for word in words if word not in output] == []


def test_ctrl_c_ends_a_check_without_a_traceback(start):
    check = start(
        "rollcast", "check-env", "CartPole-v1", "--seconds", 1000, env={"PYTHONUNBUFFERED": "1"}
    )
    check.expect("parameters")
    check.signal(signal.SIGINT)
    assert "Traceback" not in check.exits(130)
