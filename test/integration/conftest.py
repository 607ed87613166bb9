import sys

import pytest


@pytest.fixture
def pvrcnn(capsys, monkeypatch, tmp_path):
    """Runs the command in this process with `tmp_path` as the working directory, and returns its captured output."""
    from pvrcnn_ros.cli.__main__ import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["pvrcnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command


@pytest.fixture
def robot():
    """A real rclpy node in a namespace of its own, which starts detectors as processes."""
    rclpy = pytest.importorskip("rclpy")
    from robot import NodeTestClient

    rclpy.init()
    robot = NodeTestClient()
    yield robot
    robot.close()
    rclpy.shutdown()
