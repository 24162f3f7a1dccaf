#!/bin/sh
# Install onnx-asr in a separate environment, and export Parakeet for it in int8.
# Usage: peers.sh DIRECTORY, with `pip install -e ".[test,benchmark]"` in the active environment.
set -e
python3.14 -m venv "$1" # ONNX Runtime has no build for Python 3.15
"$1/bin/pip" install --quiet onnx-asr onnxruntime onnx av
python "$(dirname "$0")/export_onnx.py" "$1/models"
"$1/bin/python" "$(dirname "$0")/peer.py" quantize "$1/models"
