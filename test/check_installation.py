"""Checks an installed copy of the package through its `pvrcnn` command. .ci/run runs it outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import pvrcnn_core
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_core.utils.files import find_config_file

REPOSITORY = Path(__file__).resolve().parents[1]
PREFIX = Path(sys.prefix)


def list_data_files(package_directory):
    paths = (path.relative_to(package_directory) for path in package_directory.rglob("*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


def main():
    site_packages = Path(pvrcnn_core.__file__).parents[1]
    assert site_packages.is_relative_to(PREFIX)
    assert find_config_file("train_robot.yaml").is_relative_to(PREFIX)
    for package in ("pvrcnn_core", "pvrcnn_ros"):
        missing_files = list_data_files(REPOSITORY / package) - list_data_files(site_packages / package)
        assert not missing_files, f"the installed {package} lacks {missing_files}"

    np.save("scan.npy", Street(1).scan(Lidar()).points)
    command = [
        PREFIX / "bin/pvrcnn",
        "detect",
        "scan.npy",
        "--json",
        "--report",
        "report.html",
    ]
    results = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
    assert results
    assert all("Car" in result["classes"] for result in results)
    assert "Car" in Path("report.html").read_text()
    print(f"Python {sys.version.split()[0]} detected {[result['classes'] for result in results]}")


if __name__ == "__main__":
    main()
