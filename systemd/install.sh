#!/bin/sh
# Installs or upgrades tracksense on Debian or Raspberry Pi OS. The config and the data are kept.
#
#   sudo systemd/install.sh               install from this checkout
#   sudo systemd/install.sh --collect DIR write an offline bundle to DIR, on a board that has a network
#   sudo DIR/install.sh --wheels DIR      install from that bundle, with no network and no compiler
#
# It uses the interpreter that PYTHON names, or python3.14, or else downloads Python 3.14.
set -eu

PREFIX=/opt/tracksense
CONFIG=/etc/tracksense/tracksense.toml
JOURNAL_CONFIG=/etc/systemd/journald.conf.d/90-tracksense.conf
RUNTIME_PACKAGES="libportaudio2"
BUILD_PACKAGES="gcc libc6-dev pkg-config libsystemd-dev swig" # systemd-python and lgpio have no wheels
export PYPI=1 # lgpio then builds its own C library, which Debian lacks
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin # ignores a Python in a home directory
checkout=$(dirname "$(dirname "$(realpath "$0")")")

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

# The GPIO driver may fail to build, and a recorder without pins does not need it.
warn_gpio_missing() {
    echo "install.sh: the GPIO libraries could not be installed, so [gpio] settings will not work" >&2
}

require_checkout() {
    [ -f "$checkout/pyproject.toml" ] || fail "$checkout is not a checkout; for a bundle, use --wheels DIR"
}

collect_bundle() {
    bundle=$1
    require_checkout
    # shellcheck disable=SC2086
    "$checkout/scripts/install-packages.sh" $BUILD_PACKAGES
    temporary_directory=$(mktemp -d)
    trap 'rm -rf "$temporary_directory"' EXIT
    python=$("$checkout/scripts/get-python.sh" "$temporary_directory/python")
    "$python" -m venv "$temporary_directory/venv"
    set -- "$temporary_directory/venv/bin/pip" wheel --quiet --wheel-dir "$bundle" \
        --constraint "$checkout/constraints.txt"
    "$@" "${checkout}[systemd,camera]"
    "$@" "${checkout}[gpio]" || warn_gpio_missing
    rm -f "$bundle/python.tar"
    if [ -d "$temporary_directory/python" ]; then # as an archive, since a FAT drive holds no symbolic links
        (cd "$temporary_directory/python" && tar --create cpython-*.*.*-*) >"$bundle/python.tar"
    fi
    cp "$0" "$checkout/scripts/install-packages.sh" "$checkout/constraints.txt" "$bundle"
    echo "Copy $bundle to the recorder, and there run: sudo DIR/install.sh --wheels DIR"
}

# Sets `python`. An interpreter that is already unpacked is kept, because the running release may use it.
unpack_python() {
    archive=$1
    name=$(tar --list --file "$archive" | head -n 1 | cut -d / -f 1)
    if [ ! -d "$PREFIX/python/$name" ]; then
        rm -rf $PREFIX/python/incomplete
        mkdir -p $PREFIX/python/incomplete
        tar --extract --no-same-owner --strip-components=1 --file "$archive" --directory $PREFIX/python/incomplete
        sync --file-system $PREFIX
        mv $PREFIX/python/incomplete "$PREFIX/python/$name"
    fi
    python=$PREFIX/python/$name/bin/python3
}

# Each release gets its own virtual environment, so a failed upgrade leaves the running one unchanged.
install_release() {
    package=$1
    shift
    python=$("$python" -I -c 'import os, sys; print(os.path.realpath(sys.executable))') ||
        fail "install Python 3.14, or give its path: sudo PYTHON=/opt/python/bin/python3.14 $0"
    case $python in
    /home/* | /root/*) fail "the service cannot read $python; install Python under /opt or /usr/local" ;;
    esac
    mkdir -p $PREFIX
    release=$(mktemp -d $PREFIX/release-XXXXXX)
    trap 'rm -rf "$release"' EXIT
    chmod 755 "$release"
    "$python" -m venv "$release"
    "$release/bin/pip" install --quiet "$@" "${package}[systemd,camera]"
    "$release/bin/pip" install --quiet "$@" "${package}[gpio]" || warn_gpio_missing
    data_directory=$("$release/bin/python" -I -c \
        'from tracksense.resources import DATA_DIRECTORY; print(DATA_DIRECTORY)')
    sync --file-system "$release"
    ln -sfn "$release" $PREFIX/next
    mv -T $PREFIX/next $PREFIX/current
    trap - EXIT
    ln -sf $PREFIX/current/bin/tracksense /usr/local/bin/tracksense
}

install_from_checkout() {
    require_checkout
    # shellcheck disable=SC2086
    "$checkout/scripts/install-packages.sh" $RUNTIME_PACKAGES $BUILD_PACKAGES
    python=$("$checkout/scripts/get-python.sh" $PREFIX/python)
    install_release "$checkout" --constraint "$checkout/constraints.txt"
}

install_from_bundle() {
    bundle=$1
    ls "$bundle"/tracksense-*.whl >/dev/null 2>&1 ||
        fail "$bundle contains no tracksense wheel; create the bundle with --collect"
    # shellcheck disable=SC2086
    sh "$bundle/install-packages.sh" $RUNTIME_PACKAGES
    python=${PYTHON:-python3.14}
    if [ -z "${PYTHON-}" ] && [ -f "$bundle/python.tar" ]; then unpack_python "$bundle/python.tar"; fi
    install_release tracksense --no-index --find-links "$bundle" --constraint "$bundle/constraints.txt"
}

configure_journal() {
    cmp --silent "$data_directory/journald.conf" $JOURNAL_CONFIG && return
    install -D -m 644 "$data_directory/journald.conf" $JOURNAL_CONFIG
    systemctl restart systemd-journald
    journalctl --flush # journald writes to /var/log/journal only after a flush
}

install_service() {
    getent passwd tracksense >/dev/null ||
        useradd --system --user-group --home-dir /var/lib/tracksense --shell /usr/sbin/nologin tracksense
    for group in gpio video; do
        if getent group $group >/dev/null; then usermod --append --groups $group tracksense; fi
    done
    install -d -m 750 -g tracksense "$(dirname $CONFIG)"
    [ -e $CONFIG ] || install -m 640 -g tracksense "$data_directory/tracksense.toml" $CONFIG
    install -m 644 "$data_directory/tracksense.service" /etc/systemd/system/tracksense.service
    systemctl daemon-reload
    systemctl enable --quiet tracksense
    systemctl restart tracksense ||
        fail "tracksense is installed, but the service did not start; see journalctl -u tracksense"
    find $PREFIX -maxdepth 1 -name 'release-*' ! -path "$release" -exec rm -rf {} +
    echo "tracksense is running. Edit $CONFIG, then:"
    echo "  sudo systemctl reload tracksense && sudo tracksense check"
}

umask 022
case "$#:${1-}" in
2:--collect)
    collect_bundle "$2"
    exit
    ;;
0: | 2:--wheels) ;;
*) fail "usage: install.sh [--collect DIR | --wheels DIR]" ;;
esac
[ "$(id -u)" = 0 ] || fail "the installer needs root; run it with sudo"
[ -d /run/systemd/system ] || fail "systemd is not running; install on a machine that boots with systemd"
if [ $# = 0 ]; then install_from_checkout; else install_from_bundle "$2"; fi
configure_journal
install_service
