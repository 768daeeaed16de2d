#!/bin/sh
# usage: install-packages.sh PACKAGE...
# Installs the Debian packages that are missing, with sudo unless run as root.
set -eu

missing=
for package in "$@"; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
# shellcheck disable=SC2086
if ! { $sudo apt-get update &&
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing; }; then
    echo "install-packages.sh: apt-get failed; install these Debian packages, then try again:$missing" >&2
    exit 1
fi
