#!/bin/sh
# Installs what Qt, OpenGL and Xvfb need on Debian and Ubuntu, if any of it is missing.
set -eu
packages="xvfb xauth libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0
libegl1 libgl1 libgl1-mesa-dri libglx-mesa0 libdbus-1-3 libfontconfig1 libglib2.0-bin fonts-dejavu-core"

if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. If napari does not start, install its equivalents of:" $packages
    exit 0
fi
dpkg -s $packages >/dev/null 2>&1 && exit 0
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $packages
