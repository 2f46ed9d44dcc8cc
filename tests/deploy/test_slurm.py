"""The Slurm script with real learners and actors, and stand-ins for `srun` and `scontrol`."""

import signal
from pathlib import Path

import pytest

from support import loopback_torchrun
from support.paths import DEPLOY
from support.processes import free_port, summary_of
from support.programs import PATH, programs, run

SCRIPT = DEPLOY / "slurm/train.sbatch"
STAND_INS = {
    # One task, here.
    "srun": 'echo "srun $*"; while [ "${1#--}" != "$1" ]; do shift; done; SLURM_PROCID=0 exec "$@"',
    "scontrol": 'echo "scontrol $*"',
}


@pytest.fixture
def sbatch(tmp_path):
    for name, body in STAND_INS.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    loopback_torchrun.install(tmp_path)
    job = {"PATH": f"{tmp_path}:{PATH}", "SLURM_JOB_ID": "7", "ROLLCAST_HOST": "127.0.0.1"}
    with programs(tmp_path) as launch:
        yield lambda *flags, **more: launch(
            SCRIPT, "run", "--metrics-port=0", *flags, env=job | more
        )


def test_a_job_that_is_out_of_time_saves_and_is_requeued_and_the_next_finishes(sbatch):
    job = sbatch("--steps=1e9")
    job.train_on(2)
    job.signal(signal.SIGUSR1)
    assert "scontrol requeue 7" in job.exits()
    updates = summary_of("run")["updates"]

    output = sbatch(f"--updates={updates + 2}").exits()
    assert "Resum" in output and "scontrol" not in output
    assert summary_of("run")["stop_reason"] == "updates"


def test_ranks_on_two_nodes_save_together_when_time_is_out(sbatch):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    job = sbatch("--steps=1e9", SLURM_JOB_NUM_NODES_HET_GROUP_0="2", SLURMD_NODENAME="a", **meeting)
    job.train_on(1)
    assert job.listens_on() == {"127.0.0.1"}
    job.signal(signal.SIGUSR1)
    output = job.exits()
    assert "--het-group=0 --exclude=a --nodes=1 --ntasks=1" in output
    assert "All 2 ranks hold the same weights" in output
    assert "Traceback" not in loopback_torchrun.ranks_only(output)
    assert "scontrol requeue 7" in output
    assert summary_of("run")["stop_reason"] == "interrupted"


def test_a_node_has_a_rank_for_each_gpu(sbatch):
    # To save the time of two real ranks, these only say who they are.
    Path("learner").write_text('#!/bin/sh\necho "$RANK of $WORLD_SIZE at $MASTER_ADDR: $*"\n')
    Path("learner").chmod(0o755)
    output = sbatch(SLURM_GPUS_ON_NODE="2").exits()
    for rank in range(2):
        assert f"{rank} of 2 at 127.0.0.1: --run-dir {Path.cwd()}/run --resume --port 0" in output


def test_the_allocation_is_given_up_when_no_actor_can_work(sbatch):
    output = sbatch("--env=Missing-v0").exits(1)
    assert "Every actor has failed" in output and "scontrol" not in output


def test_shellcheck_passes_the_deployed_scripts():
    assert run("shellcheck", SCRIPT, DEPLOY / "helm/rollcast/files/job.sh") == ""
