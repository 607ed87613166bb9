"""Runs the Python names and the commands that the manual of release 0.2.0 shows."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from pvrcnn_core import Detections, Detector, Ground
from pvrcnn_core.settings import NodeSettings, get_definitions

FIXTURES = Path(__file__).parents[1] / "fixtures"
WEIGHTS = FIXTURES / "0.2.0/center/weights.safetensors"
DETECTOR_SETTINGS = {
    "device": "cpu",
    "threads": 4,
    "precision": "auto",
    "sparse_backend": "native",
    "upstream": False,
    "keypoints": 64,
    "second_stage": True,
    "score_threshold": 0.5,
    "class_thresholds": {"Car": 0.5},
    "classes": ["Car"],
    "class_names": {"Pedestrian": "person"},
    "sensor_height": 1.73,
    "sensor_tilt": (0, 0),
    "intensity_scale": 1,
    "body_box": (-0.6, -0.4, -0.8, 0.3, 0.4, 0.1),
}
STREAM_SETTINGS = ["target_frame", "base_frame", "odom_frame", "transform_timeout", "tracking", "intensity_field"]
NODE_SETTINGS = ["autostart", "reliability", "source_timeout"]
KITTI_CALIBRATION = """P2: 720 0 610 0 0 720 173 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 3
"""


@pytest.fixture
def run_command(pvrcnn):
    """Runs a command line in a directory with the bag `drive` and the file `scan.pcd`."""
    shutil.copytree(FIXTURES / "0.2.0/bag", "drive")
    points = np.load(FIXTURES / "scan.npy")
    header = (
        "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA binary\n"
    )
    Path("scan.pcd").write_bytes(header.encode() + points.tobytes())
    shutil.copy(WEIGHTS, "tiny.safetensors")
    return lambda line, status=0: pvrcnn(*shlex.split(line), status=status).out


def test_python_example_returns_the_documented_members(street):
    detector = Detector(score_threshold=0.5)
    detections = detector(street.points)
    box_count = len(detections.boxes)
    assert isinstance(detections, Detections)
    assert "Car" in detections.classes
    assert (detections.boxes.shape, detections.boxes.dtype) == ((box_count, 7), np.float32)
    assert list(detections.scores) == sorted(detections.scores, reverse=True)
    assert (detections.rotations.shape, detections.covariances.shape) == ((box_count, 3, 3), (box_count, 6, 6))
    assert detections.ground.height == pytest.approx(1.2, abs=0.05)
    assert detections.intensity_scale > 0
    assert list(detections.warnings) == []
    ground = Ground(detections.ground.height, detections.ground.normal)
    np.testing.assert_allclose(detector(street.points[:, :3], ground).boxes[0], detections.boxes[0], atol=0.3)


def test_documented_settings_are_accepted(run_command):
    assert list(Detector(weights=WEIGHTS, **DETECTOR_SETTINGS)(np.load(FIXTURES / "scan.npy")).classes) == ["Car"]
    names = {definition.name for definition in get_definitions(NodeSettings)}
    assert names >= {"weights", *DETECTOR_SETTINGS, *STREAM_SETTINGS, *NODE_SETTINGS}
    options = (
        "--weights tiny.safetensors --device cpu --threads 1 --precision float32 --sparse-backend native --keypoints 64"
        " --second-stage --score-threshold 0.5 --class-thresholds Car=0.5 --classes Car --class-names Car=vehicle"
        " --sensor-height 1.73 --sensor-tilt 0,0 --intensity-scale 1 --body-box=-0.6,-0.4,-0.8,0.3,0.4,0.1"
        " --target-frame lidar --base-frame base_link --odom-frame odom --transform-timeout 0.5 --tracking"
        " --intensity-field intensity --topic /points"
    )
    rows = [json.loads(line) for line in run_command(f"detect drive --json {options}").splitlines()]
    assert [row["classes"] for row in rows] == [["vehicle"]] * 2
    assert set(rows[0]) >= {"frame", "boxes", "scores", "classes", "stamp", "frame_id", "ids", "velocities"}


def test_detect_commands_write_their_outputs(run_command):
    Path("params.yaml").write_text("/**:\n  ros__parameters:\n    weights: tiny.safetensors\n")
    Path("calib.txt").write_text(KITTI_CALIBRATION)
    np.load(FIXTURES / "scan.npy").tofile("scan.bin")
    options = "--params-file params.yaml"
    assert "Car" in run_command(f"detect scan.pcd {options}")
    assert "Car" in json.loads(run_command(f"detect scan.bin --columns 4 --json {options}"))["classes"]
    run_command(f"detect scan.pcd -o scan.png {options}")
    run_command(f"detect scan.pcd -o scan.png {options}", status=2)
    run_command(f"detect scan.pcd -o scan.png --overwrite {options}")
    assert Path("scan.png").read_bytes().startswith(b"\x89PNG")
    run_command(f"detect scan.pcd -o labels --format labels {options}")
    run_command(f"detect scan.pcd -o results --calib calib.txt {options}")
    run_command(f"detect drive -o found.jsonl --report drive.html {options}")
    for path in ("labels/scan.txt", "results/scan.txt", "found.jsonl", "drive.html"):
        assert "Car" in Path(path).read_text()


def test_convert_detect_and_eval_commands_give_full_precision(run_command):
    options = "--weights tiny.safetensors"
    run_command(f"eval drive --report scores.html --min-ap 50 {options}")
    assert "Car" in Path("scores.html").read_text()
    run_command("convert drive corrected")
    run_command("convert corrected recording")
    run_command(f"detect recording -o found --with-input {options}")
    for arguments in (
        "found --detections /pvrcnn/detections --iou 0.5 --distance 1",
        f"recording --truth /ground_truth {options}",
        f"drive --truth corrected {options}",
        f"corrected --split train {options}",
    ):
        assert json.loads(run_command(f"eval {arguments} --json"))["classes"]["Car"]["ap_distance"] == 100


def test_training_commands_write_loadable_weights(run_command):
    run_command("convert drive corrected --every 5")
    run_command("train corrected -o tuned --weights bundled --steps 1")
    assert {path.name for path in Path("tuned").iterdir()} >= {"state.pt", "weights.safetensors", "loss.png"}
    Detector("tuned/weights.safetensors", classes=["Car", "Pedestrian"])  # raises for a class that the weights lack
    run_command("pack corrected -o packed")
    pack_directories = " ".join(map(str, Path("packed").glob("[!.]*")))
    run_command(f"train {pack_directories} -o remote_run --minutes 0 --classes Car --preset '{FIXTURES}/center.yaml'")
    assert Path("remote_run/state.pt").is_file()


def test_bench_command_prints_json(run_command):
    Path("my_scans").mkdir()
    shutil.move("scan.pcd", "my_scans")
    assert json.loads(run_command("bench my_scans --json --weights tiny.safetensors"))["boxes"] > 0
