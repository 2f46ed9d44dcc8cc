#!/usr/bin/env bash
# Puts Debian's prometheus and promtool into a folder; conda-forge has no promtool. The package is
# unpacked and not installed, which would need root and start a server on every interface.
set -euo pipefail
bin=$(cd "$1" && pwd)
if ! command -v apt-get >/dev/null; then
  echo "There is no apt-get here. Put prometheus and promtool on PATH for their tests." >&2
  exit 0
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial
private=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch"
  -o "APT::Sandbox::User=$(id -un)")
apt-get "${private[@]}" update
# Later releases have promtool in a package of its own.
apt-get "${private[@]}" download '?or(?exact-name(prometheus),?exact-name(promtool))'
for package in *.deb; do
  dpkg-deb --extract "$package" unpacked
done
mv unpacked/usr/bin/{prometheus,promtool} "$bin"
