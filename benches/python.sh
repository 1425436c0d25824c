# shellcheck shell=bash
# Sourced by run and lint: puts a Python with their packages on the path.
benches=$(cd "$(dirname "$0")" && pwd)
export PEERS_DIR=${PEERS_DIR:-$benches/../target/peers}
export PATH=$PEERS_DIR/venv/bin:$PATH PYTHONPATH=$benches PYTHONPYCACHEPREFIX=$PEERS_DIR/pycache
if ! cmp -s "$benches/requirements.txt" "$PEERS_DIR/venv/requirements.txt"; then
    python3 -m venv "$PEERS_DIR/venv"
    "$PEERS_DIR/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$benches/requirements.txt"
    cp "$benches/requirements.txt" "$PEERS_DIR/venv"
fi
