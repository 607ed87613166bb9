from glob import glob
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "pvrcnn_ros"

setup(
    name=NAME,
    version=ElementTree.parse("package.xml").findtext("version"),
    description="3D boxes from LiDAR clouds with PV-RCNN, for ROS 2",
    license="Apache-2.0 AND CC-BY-NC-SA-4.0",  # the code; the bundled weights
    python_requires=">=3.10",
    packages=find_packages(include=["pvrcnn_core*", "pvrcnn_ros*"]),
    package_data={"": ["*.safetensors", "*.npz", "*.j2", "*.jinja", "*.html", "templates/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml", "resource/path.dsv"]),
        (f"share/{NAME}/config", glob("config/*")),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
    ],
    install_requires=[
        # Any version, so that pip keeps the user's build. PyPI's has no kernels for a Jetson, whose OS is Tegra.
        "torch; 'tegra' not in platform_release",
        "numpy>=1.24",
        "numba>=0.60",
        "scipy>=1.11",
        "safetensors",
        "pyyaml",
        "typer>=0.19",
        "rich",
        "matplotlib>=3.7",
        "jinja2",
        "filelock",
        "rosbags>=0.11",
        "mcap>=1.2",
        "lz4",
        "zstandard",
        "trimesh",
        "laspy",
    ],
    extras_require={
        "cpu": ["spconv"],
        "cu120": ["spconv-cu120"],
        "cu126": ["spconv-cu126"],
        "laz": ["lazrs"],
        "body-model": ["anny"],  # for tools/build_body_model.py
        "test": [
            "pytest>=8",
            "pytest-xdist",
            "hypothesis",
            "ruff",
            "mypy",
            "import-linter",
            "types-PyYAML",
            "triton",
            "lazrs",
            "trackeval; python_version >= '3.14'",  # it needs NumPy 2, which older ROS 2 distributions lack
            "spconv; python_version < '3.14' and platform_machine == 'x86_64'",  # it has no other wheels
        ],
    },
    entry_points={
        "console_scripts": [
            "pvrcnn = pvrcnn_ros.cli.__main__:main",
            "detector = pvrcnn_ros.__main__:main",
            "simulator = pvrcnn_ros.node.simulator:main",
        ]
    },
)
