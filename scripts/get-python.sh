#!/bin/sh
# usage: get-python.sh DIRECTORY
# Prints the path of the Python that .python-version names. If none is installed, uv downloads one
# into DIRECTORY. The variable PYTHON overrides both.
set -eu

checkout=$(dirname "$(dirname "$(realpath "$0")")")
version=$(cat "$checkout/.python-version")
install_directory=$(realpath --canonicalize-missing "$1")

fail() {
    echo "get-python.sh: $*" >&2
    exit 1
}

# Prints the first interpreter that can create a virtual environment and compile an extension module.
find_python() {
    for candidate in "$@"; do
        "$candidate" -I -c '
import ensurepip, os, sys, sysconfig
os.stat(os.path.join(sysconfig.get_path("include"), "Python.h"))
print(os.path.realpath(sys.executable))' 2>/dev/null && return
    done
    return 1
}

find_downloaded_python() {
    find_python "$install_directory/cpython-$version".*/bin/python3
}

# Debian does not package uv, so the system's own Python installs it from PyPI. uv verifies the
# download against a checksum that it contains.
download_python() {
    echo "Python $version with venv and C headers was not found; downloading it to $install_directory"
    "$checkout/scripts/install-packages.sh" ca-certificates python3-venv
    uv_environment=$(mktemp -d)
    trap 'rm -rf "$uv_environment"' EXIT
    /usr/bin/python3 -m venv "$uv_environment"
    "$uv_environment/bin/pip" install --quiet --constraint "$checkout/constraints.txt" uv
    # The service cannot write bytecode, and would compile the standard library at every start.
    "$uv_environment/bin/uv" python install "$version" --install-dir "$install_directory" \
        --compile-bytecode --no-bin --no-cache --system-certs ||
        fail "uv could not download Python $version. Check the network connection," \
            "or install Python $version yourself and set PYTHON to its path"
}

if [ -n "${PYTHON-}" ]; then
    find_python "$PYTHON" ||
        fail "PYTHON is $PYTHON, which is not a Python with venv and C headers; correct or unset PYTHON"
elif ! find_python "python$version" && ! find_downloaded_python; then
    download_python >&2
    find_downloaded_python || fail "the Python in $install_directory does not run; delete it and try again"
fi
