#!/bin/sh
# Runs the demo model on emulated Cortex-A72 and A76, and compares its boundaries with this machine's.
# It unpacks an ARM64 Python under build/, with micromamba, and installs nothing.
# Emulation says nothing about speed.
set -eu
root=$(realpath "$(dirname "$0")/../..")
version=$(cat "$root/.python-version")
arm=$root/build/arm-$version
qemu=$arm/usr/bin/qemu-aarch64-static

if [ ! -e "$qemu" ]; then
    mkdir -p "$arm/lists/partial" "$arm/cache/archives/partial" "$arm/root/proc"
    touch "$arm/status"
    apt_arm() {
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$arm/lists" \
            -o Dir::State::status="$arm/status" -o Dir::Cache="$arm/cache" "$@"
    }
    apt_arm update
    apt_arm --yes --download-only --no-install-recommends install libc6
    for package in "$arm"/cache/archives/*.deb; do dpkg -x "$package" "$arm/root"; done
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create --quiet --yes --platform linux-aarch64 --prefix "$arm/python" \
        --channel conda-forge "python=$version" libstdcxx
    pip install --quiet --upgrade --target "$arm/site" --only-binary :all: --constraint "$root/constraints.txt" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        numpy onnxruntime pydantic rich scipy soundfile soxr typer
    (cd "$arm" && apt-get -qq download qemu-user-static)
    dpkg --fsys-tarfile "$arm"/qemu-user-static*.deb | tar -x -C "$arm" ./usr/bin/qemu-aarch64-static
fi

runs=$(mktemp -d)
trap 'rm -r "$runs"' EXIT
model=$root/model/demo/demo.onnx
tracksense simulate "$runs" --runs 8 --seed 64 >/dev/null
tracksense segment --model "$model" --format json "$runs"/*.wav >"$runs/native.jsonl"

run_emulated() { # arguments: the CPU model, its part number, its additional features
    # onnxruntime chooses its kernels by /proc/cpuinfo, and crashes on an x86 one.
    for number in $(seq 0 $(($(nproc --all) - 1))); do
        printf 'processor\t: %d\nFeatures\t: fp asimd evtstrm crc32 cpuid %s\n' "$number" "$3"
        printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\n'
        printf 'CPU part\t: %s\nCPU revision\t: 3\n\n' "$2"
    done >"$arm/root/proc/cpuinfo"
    env -i PYTHONPATH="$arm/site:$root/daemon:$root/model" PYTHONDONTWRITEBYTECODE=1 "$qemu" -cpu "$1" -L "$arm/root" \
        "$arm/python/bin/python$version" -m tracksense segment --model "$model" --format json "$runs"/*.wav \
        >"$runs/$1.jsonl"
    python "$root/tests/install/compare_boundaries.py" "$runs/native.jsonl" "$runs/$1.jsonl"
}
run_emulated cortex-a72 0xd08 ""
run_emulated cortex-a76 0xd0b asimddp
