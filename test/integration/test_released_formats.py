"""Opens the files in test/fixtures, which released versions wrote, through the public interfaces."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pvrcnn_core import Detector, Ground

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = ["0.1.0", "0.2.0"]
HEADS = ["center", "anchor"]
SAVED_STEP_COUNT = 400
CAR_CENTER = (3.2, 3.0, -1.0)

pytestmark = pytest.mark.compatibility


def detect_in_scan(weights, **settings):
    return Detector(weights, device="cpu", **settings)(np.load(FIXTURES / "scan.npy"), Ground(1.73))


def copy_run(release, head):
    """Return the `pvrcnn train` arguments that resume a copy of the saved run for one step."""
    shutil.copytree(FIXTURES / release / head, "run")
    pack_directories = sorted((FIXTURES / release / "pack").iterdir())
    return ["train", *pack_directories, "-o", "run", "--device", "cpu", "--steps", SAVED_STEP_COUNT + 1]


def get_optimizer_shapes(state):
    return [
        {(index, name): value.shape for index, entry in optimizer["state"].items() for name, value in entry.items()}
        for optimizer in state["optimisers"]
    ]


def assert_contains(actual, expected):
    """Compare JSON values, where the dictionaries of `actual` may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-2)
    else:
        assert actual == expected


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("release", RELEASES)
def test_released_weights_give_recorded_detections(release, head):
    weights = FIXTURES / release / head / "weights.safetensors"
    expected = json.loads(weights.with_name("expected.json").read_text())
    detections = detect_in_scan(weights, score_threshold=0.1)
    assert "Car" in expected["default_classes"]
    assert list(detections.classes) == expected["classes"]
    np.testing.assert_allclose(detections.boxes, expected["boxes"], atol=2e-3)
    np.testing.assert_allclose(detections.scores, expected["scores"], atol=1e-3)
    variances = np.diagonal(detections.covariances, axis1=1, axis2=2)
    np.testing.assert_allclose(variances, expected["variances"], rtol=1e-2, atol=1e-5)
    assert list(detect_in_scan(weights).classes) == expected["default_classes"]


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("release", RELEASES)
def test_released_state_resumes_with_its_history_and_optimizer(pvrcnn, release, head):
    pvrcnn(*copy_run(release, head), "--preset", FIXTURES / f"{head}.yaml")
    saved = torch.load(FIXTURES / release / head / "state.pt", weights_only=True)
    resumed = torch.load("run/state.pt", weights_only=True)
    assert len(resumed["losses"]) == SAVED_STEP_COUNT + 1
    torch.testing.assert_close(resumed["losses"][:-1], saved["losses"])
    assert resumed["losses"][-1, 0] < saved["losses"][0, 0] / 2
    assert resumed["scores"][: len(saved["scores"])] == saved["scores"]
    assert list(resumed["network"]) == list(saved["network"])  # the registration order indexes the optimizer state
    assert get_optimizer_shapes(resumed) == get_optimizer_shapes(saved)
    adamw_entries = [entry for part in resumed["optimisers"] for entry in part["state"].values() if "step" in entry]
    assert max(entry["step"] for entry in adamw_entries) == SAVED_STEP_COUNT + 1
    detections = detect_in_scan("run/weights.safetensors", score_threshold=0.1, classes=["Car"])
    np.testing.assert_allclose(detections.boxes[0, :3], CAR_CENTER, atol=0.8)


@pytest.mark.parametrize("release", RELEASES)
def test_released_state_keeps_its_recipe_under_the_default_preset(pvrcnn, release):
    pvrcnn(*copy_run(release, "center"))
    saved = torch.load(FIXTURES / release / "center/state.pt", weights_only=True)
    resumed = torch.load("run/state.pt", weights_only=True)
    assert len(resumed["losses"]) == SAVED_STEP_COUNT + 1
    assert_contains(json.loads(resumed["recipe"]), json.loads(saved["recipe"]) | {"steps": SAVED_STEP_COUNT + 1})


@pytest.mark.parametrize("release", RELEASES)
def test_released_pack_trains_a_new_run_with_its_classes_and_sizes(pvrcnn, release):
    pack_directories = sorted((FIXTURES / release / "pack").iterdir())
    pvrcnn("train", *pack_directories, "-o", "run", "--preset", FIXTURES / "center.yaml", "--steps", 2)
    state = torch.load("run/state.pt", weights_only=True)
    assert (state["losses"] > 0).all()
    anchor_sizes = {entry["name"]: entry["size"] for entry in json.loads(state["recipe"])["network"]["classes"]}
    assert anchor_sizes == {"Car": [4.46, 1.7, 1.41], "Pedestrian": [0.85, 0.66, 1.9]}


def test_released_output_bag_gives_recorded_evaluation(pvrcnn):
    output = pvrcnn("eval", FIXTURES / "0.2.0/bag", "--detections", "/pvrcnn/detections", "--json")
    assert_contains(json.loads(output.out), json.loads((FIXTURES / "0.2.0/bag_evaluation.json").read_text()))
