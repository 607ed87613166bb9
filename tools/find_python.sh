#!/usr/bin/env bash
# Prints the path of a Python that can run the node, and downloads one if none is installed.
# Usage: find_python.sh DOWNLOAD_DIRECTORY. If PYTHON is set, it is the only candidate.
set -euo pipefail

PREFERRED_VERSION=$(<"$(dirname "$0")/../.python-version")
VERSIONS=("$PREFERRED_VERSION" 3.15 3.13 3.12 3.11 3.10)

if [[ -n ${ROS_DISTRO:-} ]]; then
    REQUIREMENT="imports the rclpy of the sourced ROS 2 $ROS_DISTRO"
    PROBE="import rclpy.node"
else
    REQUIREMENT="is version 3.10 to $PREFERRED_VERSION with venv and Python.h, as the ROS 2 wheels require"
    PROBE="import ensurepip, os, sys, sysconfig
assert (3, 10) <= sys.version_info[:2] <= (${PREFERRED_VERSION/./, }) and not sysconfig.get_config_var('Py_GIL_DISABLED')
os.stat(sysconfig.get_path('include') + '/Python.h')"
fi

# Prints sys.executable of the first argument that passes PROBE. A pyenv shim would depend on the working directory.
select_python() {
    local candidate
    for candidate in "$@"; do
        "$candidate" -c "$PROBE"$'\nimport sys; print(sys.executable)' 2>/dev/null && return
    done
    return 1
}

find_installed_python() {
    local version candidates=()
    # apt's ROS 2 needs apt's Python packages, which another build of the same Python version cannot import.
    [[ ${AMENT_PREFIX_PATH:-} != */opt/ros/* ]] || candidates+=(/usr/bin/python3)
    for version in "${VERSIONS[@]}"; do
        candidates+=("python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3)
    done
    select_python "${candidates[@]}" python3
}

download_with_conda() {
    local tool
    tool=$(type -P micromamba mamba conda | head -n 1)
    [[ -n $tool ]] && "$tool" create --yes --quiet --prefix "$1/conda" --override-channels --channel conda-forge \
        "python=$PREFERRED_VERSION"
}

# uv downloads a standalone CPython. uv itself comes from PyPI, through any installed Python.
download_with_uv() {
    local uv
    if ! uv=$(type -P uv); then
        (cd / && python3 -m venv "$1/uv") && "$1/uv/bin/python" -m pip install --quiet uv || return
        uv=$1/uv/bin/uv
    fi
    "$uv" python install --no-bin --install-dir "$1" "$PREFERRED_VERSION"
}

download_python() {
    local directory
    directory=$(realpath --canonicalize-missing "$1")
    select_downloaded_python() { select_python "$directory"/{conda,cpython-*}/bin/python3; }
    select_downloaded_python && return
    echo "No installed Python $REQUIREMENT. Downloading Python $PREFERRED_VERSION into $directory." >&2
    mkdir -p "$directory"
    touch "$directory/COLCON_IGNORE" "$directory/CATKIN_IGNORE"
    { download_with_conda "$directory" || download_with_uv "$directory"; } >&2 && select_downloaded_python
}

if [[ -n ${PYTHON:-} ]]; then
    select_python "$PYTHON" && exit
    echo "error: PYTHON=$PYTHON is not a Python that $REQUIREMENT." >&2
else
    find_installed_python && exit
    [[ -z ${ROS_DISTRO:-} ]] && download_python "$1" && exit
    echo "error: found no Python that $REQUIREMENT. Set PYTHON to one." >&2
fi
exit 1
