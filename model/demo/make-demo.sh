#!/bin/sh
# Trains demo.onnx with the default recipe, on simulated runs and 15 minutes of simulated background.
set -eu
runs=$(mktemp -d)
trap 'rm -r "$runs"' EXIT
tracksense simulate "$runs" --runs 80 --seed 1 >/dev/null
tracksense simulate "$runs/background" --background 15 --seed 1 >/dev/null
tracksense train "$runs" --recipe "$(dirname "$0")/demo.toml" --out "$(dirname "$0")/demo.onnx"
