# shellcheck shell=bash
# Sourced by the run scripts: installs the Python packages, resolves $STOWLOG, and enters this directory.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/target/acceptance
STOWLOG=$(realpath -e "${STOWLOG:-$root/target/release/stowlog}")
export STOWLOG PYTHONPYCACHEPREFIX=$tools/pycache PATH=$tools/venv/bin:$PATH
cd "$root/acceptance" || exit

[ -d "$tools/venv" ] || python3 -m venv "$tools/venv"
pip install --quiet --disable-pip-version-check --requirement requirements.txt
