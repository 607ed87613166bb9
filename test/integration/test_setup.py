"""Runs the steps of `make setup` with real Python and pip, offline, on empty wheels that the tests write."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
BASE_PYTHON = os.path.realpath(sys.executable)
JETSON_KERNEL = "5.15.148-tegra"
SHELL_TOOLS = ("bash", "dirname", "realpath", "head", "mkdir", "touch", "grep", "ls", "ln", "uname")


def write_script(path, body):
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_python(path, minor_version):
    """Write a wrapper of this interpreter that reports `path` and Python 3.`minor_version` to a `-c` program."""
    prelude = f"import sys, ensurepip, sysconfig; sys.version_info = (3, {minor_version}, 0); sys.executable = '{path}'"
    write_script(path, f'[ "$1" = -c ] && exec {BASE_PYTHON} -c "{prelude}\n$2"')


def write_wheel(directory, name, version, source=""):
    (directory / name).mkdir(parents=True, exist_ok=True)  # the layout of a package index
    filename = f"{name}-{version}-py3-none-any.whl"
    (directory / name / "index.html").write_text(f'<!DOCTYPE html><a href="{filename}">{filename}</a>')
    with zipfile.ZipFile(directory / name / filename, "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}/__init__.py", source)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return directory.as_uri()


@pytest.fixture
def run_bash(tmp_path, monkeypatch):
    """Runs a command on a system without Python or ROS 2, whose PATH is ./bin and whose package index is ./index."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    for tool in SHELL_TOOLS:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    environment = {
        "PATH": str(tmp_path / "bin"),
        "HOME": str(tmp_path),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": (tmp_path / "index").as_uri(),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }

    def run_command(command, status=0, **variables):
        process = subprocess.run(["bash", "-c", command], env=environment | variables, capture_output=True, text=True)
        assert process.returncode == status, process.stdout + process.stderr
        return process

    return run_command


@pytest.fixture
def find_python(run_bash):
    return lambda **options: run_bash(f"bash '{ROOT}/tools/find_python.sh' downloads", **options)


@pytest.fixture
def run_steps(run_bash):
    """Runs functions of setup.sh on an empty .venv that borrows this environment's pip."""
    import pip

    subprocess.run([BASE_PYTHON, "-m", "venv", "--without-pip", ".venv"], check=True)
    next(Path(".venv/lib").glob("*/site-packages")).joinpath("pip").symlink_to(Path(pip.__file__).parent)
    Path(".venv/constraints.txt").touch()
    return lambda steps, **options: run_bash(f"source '{ROOT}/tools/setup.sh'; {steps}", **options)


def test_default_python_3_15_is_passed_over_for_3_14(find_python, tmp_path):
    for name, minor_version in {"python3": 15, "python3.15": 15, "python3.14": 14, "python3.12": 12}.items():
        write_python(tmp_path / "bin" / name, minor_version)
    assert find_python().stdout == f"{tmp_path}/bin/python3.14\n"


def test_failing_pyenv_shims_are_passed_over_for_an_installed_version(find_python, tmp_path):
    for name in ("python3", "python3.14", "python3.12"):
        write_script(tmp_path / "bin" / name, "exit 127")
    write_python(tmp_path / ".pyenv/versions/3.12.1/bin/python3", 12)
    assert find_python().stdout == f"{tmp_path}/.pyenv/versions/3.12.1/bin/python3\n"


@pytest.mark.parametrize(("tool", "directory"), [("micromamba", "conda"), ("uv", "cpython-3.14.0-linux-x86_64-gnu")])
def test_only_python_3_15_causes_one_download(find_python, tmp_path, tool, directory):
    write_python(tmp_path / "bin/python3", 15)
    write_python(tmp_path / "remote/bin/python3", 14)
    write_script(tmp_path / "bin" / tool, f'echo "$*" >> calls; ln -s {tmp_path}/remote downloads/{directory}')
    assert find_python().stdout == find_python().stdout == f"{tmp_path}/remote/bin/python3\n"
    (call,) = Path("calls").read_text().splitlines()
    assert call.endswith("3.14")


def test_sourced_ros_selects_the_python_that_imports_rclpy(find_python, tmp_path):
    write_python(tmp_path / "bin/python3.14", 14)
    write_python(tmp_path / "bin/python3", 10)
    write_script(tmp_path / "ros/rclpy/node.py", "import sys; assert sys.version_info[:2] == (3, 10)")
    process = find_python(ROS_DISTRO="humble", PYTHONPATH=str(tmp_path / "ros"))
    assert process.stdout == f"{tmp_path}/bin/python3\n"


def test_unsuitable_python_variable_is_refused(find_python, tmp_path):
    write_python(tmp_path / "bin/python3", 15)
    write_python(tmp_path / "bin/python3.14", 14)
    assert "3.10 to 3.14" in find_python(PYTHON="python3", status=1).stderr


def test_environment_with_torch_for_another_ros_is_kept(run_steps, tmp_path):
    write_wheel(tmp_path / "index", "torch", "2.16.0")
    assert "remove .venv" in run_steps("install_torch; ROS_DISTRO=humble create_venv", status=1).stderr
    assert run_steps("get_package_version torch").stdout == "2.16.0\n"


def test_machine_without_a_driver_is_told_about_the_cpu_build(run_steps, tmp_path):
    write_wheel(tmp_path / "index", "torch", "2.16.0")
    assert "TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu" in run_steps("install_torch").stdout


def test_jetson_gets_torch_only_from_the_given_index_and_keeps_it(run_steps, tmp_path):
    write_script(tmp_path / "bin/uname", f"echo {JETSON_KERNEL}")
    default_index = write_wheel(tmp_path / "index", "torch", "2.16.0")
    assert "NVIDIA's torch" in run_steps("install_torch", status=1).stderr
    run_steps("get_package_version torch", status=1)

    jetson_index = write_wheel(tmp_path / "jetson", "torch", "2.11.0a0+nv26.1", "raise ImportError('libcusparseLt')")
    run_steps("install_torch", TORCH_INDEX_URL=jetson_index, PIP_EXTRA_INDEX_URL=default_index)
    process = run_steps("install_torch; install_packages --upgrade torch; get_package_version torch")
    assert process.stdout.splitlines()[-1] == "2.11.0a0+nv26.1"


def test_pip_install_on_a_jetson_does_not_require_torch(monkeypatch):
    metadata = {}
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("setuptools.setup", lambda **arguments: metadata.update(arguments))
    runpy.run_path("setup.py")
    (requirement,) = [entry for entry in map(Requirement, metadata["install_requires"]) if entry.name == "torch"]
    assert not requirement.marker.evaluate({"platform_release": JETSON_KERNEL})
    assert requirement.marker.evaluate({"platform_release": "6.8.0-51-generic"})


def test_cuda_torch_without_triton_gets_triton_or_a_warning(run_steps, tmp_path):
    write_wheel(tmp_path / "index", "torch", "2.11.0", "class version: cuda = '12.6'")
    assert "Triton 3.6 or later could not be installed" in run_steps("install_torch; install_triton").stderr
    write_wheel(tmp_path / "index", "triton", "3.6.0")
    assert run_steps("install_triton; get_package_version triton").stdout == "3.6.0\n"


def list_used_kernels(*arguments):
    """Return the cache files, one for each kernel signature, that Python loads or saves when run with `arguments`."""
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    output = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    return set(re.findall(r"[^/]+\.nbc", output))


def test_setup_compiles_every_kernel_of_a_tracked_stream(street, tmp_path):
    from samples import make_street_records, write_bag

    bag = write_bag(tmp_path / "drive", make_street_records(street))
    used_kernels = list_used_kernels("-m", "pvrcnn_ros.cli", "detect", bag, "--tracking", "--device", "cpu")
    assert used_kernels
    assert used_kernels - list_used_kernels(ROOT / "tools/fill_kernel_cache.py") == set()


@pytest.mark.full_ros
def test_every_dependency_is_a_rosdep_key():
    """Checks the sourced distribution, after `rosdep update`."""
    if shutil.which("rosdep") is None or "ROS_DISTRO" not in os.environ:
        pytest.skip("needs rosdep and a sourced ROS 2")
    keys = [
        element.text for element in ElementTree.parse(ROOT / "package.xml").iter() if element.tag.endswith("depend")
    ]
    subprocess.run(["rosdep", "resolve", *keys], check=True)
