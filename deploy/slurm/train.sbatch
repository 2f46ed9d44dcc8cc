#!/usr/bin/env bash
# sbatch deploy/slurm/train.sbatch RUN_DIR [CONFIG] [the learner's flags]
#
# RUN_DIR is a folder that every node can see. Edit the two parts below to fit your cluster.
#
# The learner, and this script. It has a rank on each GPU of each node, and the CPUs are a node's:
#SBATCH --job-name=rollcast
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=1 --cpus-per-task=4 --gpus-per-node=1 --mem-per-cpu=4G
#SBATCH hetjob
# The actors, one for each task:
#SBATCH --time=04:00:00
#SBATCH --ntasks=4 --cpus-per-task=1 --mem-per-cpu=1G
set -euo pipefail

run_dir=$(realpath --canonicalize-missing "${1:?Give the run directory first.}")
shift
export ROLLCAST_HOST=${ROLLCAST_HOST:-0.0.0.0}
# In the environment, where other users cannot see it.
ROLLCAST_TOKEN=${ROLLCAST_TOKEN:-$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')}
export ROLLCAST_TOKEN

nodes=${SLURM_JOB_NUM_NODES_HET_GROUP_0:-1}
ranks_per_node=${RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
# Nodes are shared, so each rank takes any free port. Actors read the address in the run directory.
rank=(learner --run-dir "$run_dir" --resume --port 0 "$@")
torchrun=(--nnodes="$nodes" --nproc-per-node="$ranks_per_node")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT

followers=
if ((nodes > 1)); then
  # The port is the job's own, and below those that the system hands out.
  torchrun+=(--rdzv-endpoint="${MASTER_ADDR:-$(hostname)}:${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}")
  torchrun+=(--no-python "${rank[@]}")
  # shellcheck disable=SC2016 # Each task has its own number.
  srun --het-group=0 --exclude="$SLURMD_NODENAME" --nodes=$((nodes - 1)) --ntasks=$((nodes - 1)) \
    --kill-on-bad-exit=1 \
    sh -c 'exec torchrun --node-rank=$((SLURM_PROCID + 1)) "$@"' sh "${torchrun[@]}" &
  followers=$!
  # Not under srun, which kills its tasks when it is told to stop.
  torchrun --node-rank=0 "${torchrun[@]}" &
elif ((ranks_per_node > 1)); then
  # The ranks meet in a file and on loopback, out of other nodes' reach.
  TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 NCCL_SOCKET_IFNAME=lo torchrun "${torchrun[@]}" \
    --rdzv-backend=c10d --rdzv-conf=store_type=file --rdzv-endpoint="$scratch/rendezvous" \
    --local-addr=127.0.0.1 --no-python "${rank[@]}" &
else
  "${rank[@]}" &
fi
learner=$!
running() { kill -0 "$1" 2>/dev/null; }
stop() { kill -TERM "$1" 2>/dev/null || true; }
# One rank stops all. torchrun itself would give them only 30 s to save, and then fail.
stop_learner() {
  local first=
  ((nodes * ranks_per_node == 1)) || first=$(pgrep --oldest --parent "$learner") || true
  stop "${first:-$learner}"
}

out_of_time=
trap 'out_of_time=1; stop_learner' USR1
trap stop_learner TERM

# When a finished run is extended, an actor that came first would read that it is over.
while running "$learner" && ! grep -qs '"address": "' "$run_dir/learner.json"; do
  sleep 0.2 || true
done

actors=
actors_failed=
if running "$learner"; then
  # One actor that fails for good must not take the others with it.
  srun --het-group=1 --kill-on-bad-exit=0 --wait=0 actor --learner "$run_dir" --processes 1 &
  actors=$!
fi
while running "$learner"; do
  if [[ $actors ]] && ! running "$actors"; then
    # A learner would wait for new actors until the allocation ran out.
    wait "$actors" || { actors_failed=1 && stop_learner; }
    actors=
  fi
  sleep 0.2 || true
done

status=0
wait "$learner" || status=$?
# After a failure, the other nodes may be waiting for this one.
[[ -z $followers ]] || { ((status == 0)) || stop "$followers"; wait "$followers"; } || true
# Actors wait for a learner that was only stopped.
[[ -z $actors ]] || { stop "$actors" && wait "$actors"; } || true
if grep -qs '"finished": "' "$run_dir/learner.json"; then
  exit "$status"
elif [[ $actors_failed ]]; then
  echo "Every actor has failed, so the run is stopped." >&2
  exit 1
elif [[ $out_of_time ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
