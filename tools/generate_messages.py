"""Builds the message packages that the ROS 2 wheels lack, and installs them into this Python's environment."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pvrcnn_ros.conversions.interfaces import DEFINITIONS, OPTIONAL_DEFINITIONS

PACKAGE_TEMPLATE = """<package format="3">
  <name>{name}</name><version>0.0.0</version><description>The messages that pvrcnn_ros needs.</description>
  <maintainer email="noreply@example.invalid">pvrcnn_ros</maintainer><license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>{dependencies}
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>"""
CMAKE_TEMPLATE = """cmake_minimum_required(VERSION 3.16)
project({name})
foreach(package ament_cmake rosidl_default_generators {dependencies})
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {files} DEPENDENCIES {dependencies})
ament_package()
"""


def write_package(name: str, messages: dict[str, str], directory: Path) -> None:
    """Write a CMake package whose dependencies are the packages that the field types of `messages` name."""
    dependencies = sorted(set(re.findall(r"^(\w+)/", "\n".join(messages.values()), re.MULTILINE)) - {name})
    (directory / "msg").mkdir()
    for message, fields in messages.items():
        (directory / "msg" / f"{message}.msg").write_text(fields + "\n")
    depend_tags = "".join(f"<depend>{dependency}</depend>" for dependency in dependencies)
    (directory / "package.xml").write_text(PACKAGE_TEMPLATE.format(name=name, dependencies=depend_tags))
    files = " ".join(f"msg/{message}.msg" for message in messages)
    cmake_lists = CMAKE_TEMPLATE.format(name=name, files=files, dependencies=" ".join(dependencies))
    (directory / "CMakeLists.txt").write_text(cmake_lists)


def build_package(name: str, directory: Path) -> None:
    environment = os.environ | {"AMENT_PREFIX_PATH": sys.prefix, "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    options = {
        "CMAKE_INSTALL_PREFIX": sys.prefix,
        "CMAKE_PREFIX_PATH": sys.prefix,
        "Python3_EXECUTABLE": sys.executable,
        "BUILD_TESTING": "OFF",
    }
    configure_command = ["cmake", "-B", "build", *(f"-D{key}={value}" for key, value in options.items())]
    build_command = ["cmake", "--build", "build", "--target", "install", "-j", str(os.cpu_count())]
    for command in (configure_command, build_command):
        process = subprocess.run(
            command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if process.returncode:
            sys.exit(f"{process.stdout}\nBuilding {name} failed. It needs gcc, g++, make and Python's headers.")


def main() -> None:
    # The wheels contain the include directories of the machine that built them.
    for export in Path(sys.prefix).glob("share/*/cmake/*_pyExport.cmake"):
        export.write_text(re.sub(r'(INTERFACE_INCLUDE_DIRECTORIES )"/opt/[^"]*"', r'\1""', export.read_text()))
    for name, messages in (DEFINITIONS | OPTIONAL_DEFINITIONS).items():
        if importlib.util.find_spec(name) is None:
            print(f"Generating {name}", flush=True)
            with tempfile.TemporaryDirectory() as directory:
                write_package(name, messages, Path(directory))
                build_package(name, Path(directory))


if __name__ == "__main__":
    main()
