import os
import signal
import subprocess
import sys
from pathlib import Path

os.environ["OMP_WAIT_POLICY"] = "passive"  # before torch loads: test processes share the cores

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
XDIST_WORKER = os.environ.get("PYTEST_XDIST_WORKER")  # gw0, gw1
PROCESS_KEY = os.getpid() if XDIST_WORKER is None else 2 * os.getppid() + int(XDIST_WORKER.removeprefix("gw"))
os.environ["ROS_DOMAIN_ID"] = str(60 + PROCESS_KEY % 40)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# nohup and background jobs ignore these signals, and the programs that tests send them to would inherit that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=20_000)
settings.load_profile(os.environ.get("PVRCNN_FUZZ", "quick"))


SKIPPABLE_MARKERS = ("full_ros", "spconv")


def pytest_addoption(parser):
    description = f"fail a test that skips, unless it has one of the markers {SKIPPABLE_MARKERS}"
    parser.addoption("--no-skips", action="store_true", help=description)


def pytest_runtest_setup(item):
    if item.get_closest_marker("spconv"):
        pytest.importorskip("spconv")


def fail_forbidden_skip(report, node):
    is_skippable = any(node.get_closest_marker(name) for name in SKIPPABLE_MARKERS)
    if report.skipped and node.config.getoption("--no-skips") and not is_skippable:
        report.outcome = "failed"
        report.longrepr = f"skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_forbidden_skip((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return fail_forbidden_skip((yield), item)


@pytest.fixture(scope="session")
def shared():
    directory = Path(os.environ.get("PVRCNN_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "reference").is_dir():
        pytest.skip(f"no test data in {directory}; set PVRCNN_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def checkpoint(shared, tmp_path_factory):
    """A factory of the synthetic checkpoint, by framework `flavour` and sparse weight `layout`."""
    directory = tmp_path_factory.mktemp("checkpoints")

    def make_checkpoint(flavour="openpcdet", layout="spconv1"):
        path = directory / f"{flavour}_{layout}.pth"
        if path.exists():
            return path
        if layout == "early2":
            content = torch.load(make_checkpoint(flavour), weights_only=False)  # written just below, not as a zip
            state = content.get("model_state") or content["state_dict"]
            state.update({name: value.transpose(3, 4).contiguous() for name, value in state.items() if value.ndim == 5})
            torch.save(content, path)
        else:
            script = shared / "reference/make_checkpoint.py"
            subprocess.run([sys.executable, script, path, "--flavour", flavour, "--layout", layout], check=True)
        return path

    return make_checkpoint


@pytest.fixture(scope="session")
def detector():
    from pvrcnn_core import Detector

    return Detector(device="cpu")


@pytest.fixture(scope="session")
def street():
    """A labelled scan by a 32-beam sensor, 1.2 m high."""
    from pvrcnn_core.simulation.lidar import Lidar
    from pvrcnn_core.simulation.street import Street

    return Street(1).scan(Lidar())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["numba", "triton"])
def device(request):
    """The device of an op's tensors. Triton's kernels run on a GPU if there is one, or in its interpreter."""
    from pvrcnn_core import ops

    if request.param == "numba":
        yield "cpu"
    else:
        pytest.importorskip("triton")
        with ops.use_backend("cuda"):
            yield "cuda" if torch.cuda.is_available() else "cpu"
