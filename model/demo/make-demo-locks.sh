#!/bin/sh
# Trains demo-locks.onnx with the default recipe: about two minutes on one core.
set -eu
cycles=$(mktemp -d)
trap 'rm -r "$cycles"' EXIT
tracksense locks simulate "$cycles" --cycles 400 --seed 1 >/dev/null
tracksense locks train "$cycles" --out "$(dirname "$0")/demo-locks.onnx"
