"""Large best-effort clouds under Fast DDS."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pvrcnn_ros.node import transport

DDS_VARIABLE_PREFIXES = (
    "FASTRTPS_",
    "FASTDDS_",
    "RMW_",
    "ROS_AUTOMATIC",
    "ROS_LOCALHOST",
    "ROS_STATIC",
    "ROS_DISCOVERY",
)
LOOPBACK_NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def count_received_clouds(command_prefix, environment):
    pytest.importorskip("rclpy")
    if int(Path("/proc/sys/net/core/rmem_max").read_text()) < 4 * 2**20:
        pytest.skip("net.core.rmem_max is under 4 MiB")
    command = [*command_prefix, sys.executable, Path(__file__).with_name("count_received_clouds.py")]
    return json.loads(subprocess.check_output(command, env=environment, timeout=400).splitlines()[-1])["received"]


@pytest.mark.full_ros
def test_48_of_50_clouds_arrive_with_no_dds_variable():
    """Default discovery is multicast, so both processes run in a network namespace that has only loopback."""
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_NAMESPACE, "true"]).returncode:
        pytest.skip("cannot create a network namespace")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(DDS_VARIABLE_PREFIXES)}
    assert count_received_clouds(LOOPBACK_NAMESPACE, environment) >= 48


@pytest.mark.full_ros
@pytest.mark.parametrize("variables", [{}, {"ROS_LOCALHOST_ONLY": "1"}])
def test_48_of_50_clouds_arrive_with_localhost_discovery(variables):
    assert count_received_clouds([], os.environ | variables) >= 48


@pytest.mark.parametrize(
    "environment",
    [
        {"FASTRTPS_DEFAULT_PROFILES_FILE": "own.xml"},
        {"FASTDDS_DEFAULT_PROFILES_FILE": "own.xml"},
        {"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"},
        {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"},
    ],
)
def test_user_configuration_is_not_overridden(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    expected = dict(os.environ)
    with transport.use_receive_profile():
        assert dict(os.environ) == expected


@pytest.mark.parametrize("name", ["DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml"])
def test_profile_in_the_working_directory_is_not_overridden(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert transport.make_receive_profile({}) is not None
    (tmp_path / name).touch()
    assert transport.make_receive_profile({}) is None


def test_localhost_only_profile_binds_loopback_and_leaves_discovery_alone():
    profile = transport.make_receive_profile({"ROS_LOCALHOST_ONLY": "1", "ROS_DISTRO": "humble"})
    assert profile.count("<transport_descriptor>") == profile.count("<address>127.0.0.1</address>") == 1
    assert not any(tag in profile for tag in ("<builtin>", "Multicast", "useBuiltinTransports", "initialPeers"))


@pytest.mark.parametrize(
    ("distribution", "prefix"),
    [("humble", "FASTRTPS"), ("jazzy", "FASTRTPS"), ("kilted", "FASTDDS"), ("lyrical", "FASTDDS")],
)
def test_profile_and_hint_use_the_variable_of_the_distribution(distribution, prefix, monkeypatch):
    variable = f"{prefix}_DEFAULT_PROFILES_FILE"
    monkeypatch.setenv("ROS_DISTRO", distribution)
    with transport.use_receive_profile():
        path = Path(os.environ[variable])
        assert "<udpv4/>" in path.read_text()
    assert variable not in os.environ
    assert not path.exists()
    monkeypatch.setenv(variable, "own.xml")
    assert f"{variable}=" in transport.format_transport_hint()
