"""Measures start-up time, memory growth and bag throughput, for docs/performance.md. Run it on an idle machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pvrcnn_core import Detector
from pvrcnn_core.simulation.lidar import HDL64, Lidar
from pvrcnn_core.simulation.street import Street
from pvrcnn_ros.bags.records import Record
from pvrcnn_ros.bags.types import new_message
from pvrcnn_ros.bags.writing import open_bag_writer
from pvrcnn_ros.conversions.clouds import encode_cloud
from pvrcnn_ros.offline.dataset_records import POINTS_TOPIC

FIRST_DETECTION_PROGRAM = """
import torch, time, numpy
started = time.perf_counter()
from pvrcnn_core import Detector
Detector()(numpy.load("{}"))
print(time.perf_counter() - started)
"""
MEMORY_GROWTH_PROGRAM = """
import time, numpy
from pvrcnn_core import Detector
detector = Detector()
points = numpy.load("{}")
detector.warm_up()
def get_peak_kb():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = get_peak_kb()
times = []
for _ in range(3):
    started = time.perf_counter()
    detector(points)
    times.append(time.perf_counter() - started)
print(f"{{1000 * min(times):.0f}} ms, {{(get_peak_kb() - before) / 1000:.0f}} MB more")
"""
COMMAND_PROGRAM = """
import atexit
from pvrcnn_ros.cli.__main__ import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def run_python(*arguments: object) -> tuple[float, str]:
    """Return the wall time of a Python process in seconds, and the last line of its output."""
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, arguments)], text=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started, output.strip().splitlines()[-1]


def measure_bag_throughput(scan: np.ndarray) -> None:
    """The difference between a short and a long bag excludes the start-up time."""
    detector = Detector()
    costs = []
    detector(scan)
    for count in (15, 150):
        with open_bag_writer(Path(f"bag{count}")) as write:
            for stamp in range(10**8, (count + 1) * 10**8, 10**8):
                write(Record.from_message(POINTS_TOPIC, stamp, encode_cloud(new_message, scan, stamp, "lidar")))
        costs.append(run_python("-c", COMMAND_PROGRAM, "detect", f"bag{count}", "-o", f"out{count}"))
    started = time.perf_counter()
    for _ in range(135):
        detector(scan)
    fraction = (time.perf_counter() - started) / (costs[1][0] - costs[0][0])
    print(f"bag throughput: {fraction:.0%} of Detector's; peak kB for 15 and 150 clouds: {costs[0][1]}, {costs[1][1]}")


def main() -> None:
    scan = Street(0).sample_points(HDL64)
    rng = np.random.default_rng(0)
    np.save("scan.npy", scan)
    program = FIRST_DETECTION_PROGRAM.format("scan.npy")
    print(f"first detection: {min(float(run_python('-c', program)[1]) for _ in range(2)):.2f} s")
    print(f"--help: {min(run_python('-m', 'pvrcnn_ros.cli', '--help')[0] for _ in range(3)):.2f} s")
    clouds = {
        "street": [
            Street(0).sample_points(Lidar(beams, columns=columns)) for beams, columns in ((64, 2000), (256, 5000))
        ]
    }
    clouds["one cubic metre"] = [rng.uniform((5, 0, -1), (6, 1, 0), (count, 3)) for count in (100_000, 1_000_000)]
    for name, pair in clouds.items():
        for points in pair:
            np.save("points.npy", points.astype(np.float32))
            print(f"{name}, {len(points)} points: {run_python('-c', MEMORY_GROWTH_PROGRAM.format('points.npy'))[1]}")
    measure_bag_throughput(scan)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
