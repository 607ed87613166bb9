#!/usr/bin/env bash
# Creates the virtual environment $VENV with this package in it: on the sourced ROS 2, or else with ROS 2 from wheels.
set -euo pipefail

TOOLS_DIRECTORY=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
VENV=${VENV:-.venv}
VENV_PYTHON=$VENV/bin/python
CPU_TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
MIN_TRITON_VERSION=3.6

exit_with_error() { echo "error: $*" >&2 && exit 1; }
install_packages() { "$VENV_PYTHON" -m pip install --quiet --constraint "$VENV/constraints.txt" "$@"; }
can_import() { "$VENV_PYTHON" -c "import $1" 2>/dev/null; }
is_jetson() { [[ $(uname -r) == *tegra* || -e /etc/nv_tegra_release ]]; }

# Reads metadata, because an installed torch may fail to import until its dependencies are installed.
get_package_version() { "$VENV_PYTHON" -c "from importlib.metadata import version; print(version('$1'))" 2>/dev/null; }

is_venv_usable() {
    local uses_system_packages=false
    [[ -z ${ROS_DISTRO:-} ]] || uses_system_packages=true
    grep --quiet --no-messages "include-system-site-packages = $uses_system_packages" "$VENV/pyvenv.cfg" &&
        can_import pip && PYTHON=$VENV_PYTHON bash "$TOOLS_DIRECTORY/find_python.sh" &>/dev/null
}

create_venv() {
    local python
    if ! is_venv_usable; then
        # A torch in the environment may be the user's own build.
        if compgen -G "$VENV/lib/python*/site-packages/torch" >/dev/null; then
            exit_with_error "$VENV was created for another Python or ROS 2 (ROS_DISTRO is now '${ROS_DISTRO:-}')." \
                "Use the same ROS 2 as before, or remove $VENV."
        fi
        if [[ ! -e $VENV/pyvenv.cfg && -n $(ls -A "$VENV" 2>/dev/null) ]]; then
            exit_with_error "$VENV is not empty and is not a virtual environment. Set VENV to another directory."
        fi
        python=$(bash "$TOOLS_DIRECTORY/find_python.sh" .python)
        # If $VENV is active, its own Python is on PATH, and --clear deletes that link.
        "$(realpath "$python")" -m venv --clear ${ROS_DISTRO:+--system-site-packages} "$VENV" ||
            exit_with_error "$python cannot create a virtual environment. On Ubuntu, install python3-venv."
    fi
    touch "$VENV/COLCON_IGNORE" "$VENV/CATKIN_IGNORE"
    : >"$VENV/constraints.txt"
}

# Shadows the apt packages that are too old for our dependencies, and stays compatible with the rest.
adapt_to_system_packages() {
    can_import vision_msgs || exit_with_error "vision_msgs is missing: install ros-$ROS_DISTRO-vision-msgs, or run rosdep."
    # apt's compiled packages need the NumPy major version that they were built with.
    "$VENV_PYTHON" -c 'import numpy; print(f"numpy<{int(numpy.__version__[0]) + 1}")' >>"$VENV/constraints.txt"
    echo "setuptools<80" >>"$VENV/constraints.txt" # `colcon build --symlink-install` runs `setup.py develop`
    # pip below 25.3 installs our scripts outside bin/, Numba cannot be imported beside coverage below 7.6.1,
    # and recent setuptools fails on packaging 21.
    install_packages --upgrade pip coverage packaging
}

install_torch() {
    if get_package_version torch >/dev/null; then
        echo "Keeping the installed torch $(get_package_version torch)."
    elif [[ -n ${TORCH_INDEX_URL:-} ]]; then
        # Only torch comes from that index: with an extra index, pip would select PyPI's torch if it is newer.
        PIP_CONFIG_FILE=/dev/null PIP_EXTRA_INDEX_URL='' PIP_FIND_LINKS='' \
            install_packages --no-deps --index-url "$TORCH_INDEX_URL" torch
    elif is_jetson; then
        exit_with_error "PyPI's torch has no kernels for a Jetson's GPU. Install NVIDIA's torch for your JetPack first," \
            "or set TORCH_INDEX_URL to an index that has it."
    else
        type -P nvidia-smi >/dev/null || echo "No NVIDIA driver was found, and PyPI's torch is a 6 GB CUDA build." \
            "For the CPU build, interrupt this and run: make setup TORCH_INDEX_URL=$CPU_TORCH_INDEX_URL"
        install_packages torch
    fi
    echo "torch===$(get_package_version torch)" >>"$VENV/constraints.txt" # no later installation replaces it
    install_packages torch                                                # its dependencies
}

# PyPI's CUDA builds of torch depend on Triton. NVIDIA's builds for Jetson may not.
install_triton() {
    if "$VENV_PYTHON" -c "import torch; assert torch.version.cuda" 2>/dev/null && ! get_package_version triton >/dev/null; then
        install_packages "triton>=$MIN_TRITON_VERSION" ||
            echo "warning: Triton $MIN_TRITON_VERSION or later could not be installed. Without it, the detector runs on the CPU." >&2
    fi
}

install_ros_wheels() {
    install_packages --requirement "$TOOLS_DIRECTORY/ros-wheels.txt"
    PYTHONPATH=$TOOLS_DIRECTORY/.. "$VENV_PYTHON" "$TOOLS_DIRECTORY/generate_messages.py"
}

main() {
    cd "$TOOLS_DIRECTORY/.."
    if [[ -z ${ROS_DISTRO:-} && $(uname -sm) != "Linux x86_64" ]]; then
        exit_with_error "the ROS 2 wheels are for x86-64 Linux, not $(uname -sm). Source a ROS 2 first."
    fi
    create_venv
    echo "Installing into $VENV ($("$VENV_PYTHON" --version)). The first run takes a few minutes."
    [[ -z ${ROS_DISTRO:-} ]] || adapt_to_system_packages
    install_torch
    install_packages --editable .
    install_triton
    [[ -n ${ROS_DISTRO:-} ]] || install_ros_wheels
    echo "Compiling the CPU kernels."
    "$VENV_PYTHON" tools/fill_kernel_cache.py
}

# The tests and .ci/run source this file to call single steps.
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    main
fi
