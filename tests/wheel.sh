#!/usr/bin/env bash
# Builds the wheel, installs it with its core dependencies alone, and runs the demo away from the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
"${PYTHON:-python3}" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
for file in py.typed __init__.pyi devices/cuda/tensor.cu; do
    env/bin/python -m zipfile --list dist/*.whl | grep "^distkern/$file " >/dev/null
done
env/bin/pip install --quiet dist/*.whl
env/bin/distkern demo
