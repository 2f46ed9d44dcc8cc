#!/usr/bin/env bash
# Installs Rollcast as users do, into clean environments outside the checkout, and trains with it.
# The git URL installs the last commit.
set -euo pipefail
repo=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

install() {
  "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/pip" install --quiet --constraint "$repo/constraints.txt" "$2"
}

install slim "$repo/actor"
if slim/bin/python -c 'import torch' 2>/dev/null; then
  echo "The slim actor came with torch." >&2
  exit 1
fi
slim/bin/python -c 'import rollcast; rollcast.Callback'

# Each extra must resolve under the commands of the actor's Dockerfile, but for the install itself.
extras=$(slim/bin/python -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["optional-dependencies"])' < "$repo/actor/pyproject.toml")
commands=$(sed -n '/^ARG EXTRAS/,/^FROM/s/^RUN //p' "$repo/deploy/docker/actor.Dockerfile")
mkdir image
cp -r "$repo"/{actor,common,learner,proto} image
for extra in $extras; do
  cp "$repo/constraints.txt" image
  (
    pip() { "$scratch/slim/bin/pip" "$@" --dry-run --ignore-installed --quiet; }
    cd image
    EXTRAS=$extra
    eval "$commands"
  )
done

slim/bin/pip wheel --quiet --no-deps --wheel-dir dist "$repo"
install wheel "$(echo dist/rollcast-*.whl)"
wheel/bin/rollcast train acrobot --updates 20 --run-dir from-wheel

install git "git+file://$repo"
port=$(slim/bin/python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
slim/bin/actor --learner "localhost:$port" &
actor=$!
trap 'kill $actor 2>/dev/null || true; rm -rf "$scratch"' EXIT
git/bin/learner --port "$port" --stop-at 475 --max-seconds 120 --run-dir from-git
wait $actor
grep '"stop_reason": "stop_at"' from-git/summary.json
echo "The wheel, the git URL and the slim actor all train."
