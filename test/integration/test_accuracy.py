"""Floors a little under the model card's figures, to catch a perturbation that harms the packaged models."""

import importlib

import measure_accuracy as measure
import pytest

from pvrcnn_core import Detector
from pvrcnn_core.datasets.labeled import open_dataset
from pvrcnn_core.evaluation.metrics import Evaluation
from pvrcnn_core.evaluation.thresholds import lower_thresholds
from pvrcnn_core.simulation.lidar import OUSTER64, VLP16


@pytest.fixture(scope="module")
def validation(shared):
    detector, samples = Detector(device="cpu"), open_dataset(shared / "data/kitti", "val")
    thresholds = lower_thresholds(detector)
    return detector, samples, thresholds, measure.detect_samples(detector, samples)


def test_kitti_cars_meet_the_accuracy_floors(validation):
    _, samples, thresholds, detections = validation
    assert measure.compute_car_ap(samples, detections, 0.7)[1] >= 88
    cars = Evaluation(measure.pair_moderate_samples(samples, detections), thresholds).compute_summary()["classes"][
        "Car"
    ]
    assert min(cars["precision"], cars["recall"]) >= 0.85
    classes = Evaluation(frames := measure.pair_samples(samples, detections), thresholds).compute_summary()["classes"]
    assert classes["Pedestrian"]["false_per_frame"] < 0.3
    assert classes["Car"]["heading_right"] >= 0.9
    fractions = measure.measure_ellipse_coverage(frames, thresholds)
    assert min(fractions) >= 0.9 and sum(fractions) / 2 <= 0.98


@pytest.mark.parametrize("perturbation", ["turned 137", "raised 1.15 m", "pitched 15", "16 beams"])
def test_perturbed_kitti_clouds_keep_their_ap(validation, perturbation):
    detector, samples, _, detections = validation
    plain, changed = (
        measure.compute_car_ap(samples, each, 0.5)[1]
        for each in (detections, measure.detect_samples(detector, samples, perturbation))
    )
    assert changed >= (0.75 * plain if perturbation == "16 beams" else plain - 5)


def test_argoverse_and_waymo_meet_the_ap_floors(validation, shared):
    classes = measure.evaluate_other_sensors(validation[0], shared / "data/other_sensors", validation[2])
    assert classes["Car"]["ap_distance"] >= 93
    assert classes["Pedestrian"]["ap_distance"] >= 78


@pytest.mark.parametrize("lidar", [VLP16, OUSTER64])
def test_low_simulated_sensors_find_nine_of_ten_objects(detector, lidar):
    assert all(
        detections >= 0.9 * present > 0
        for detections, present in measure.measure_simulated_recall(detector, lidar).values()
    )


def test_kitti_drive_has_at_most_two_id_switches(shared):
    assert measure.measure_tracking(shared / "data/kitti_tracking", {"device": "cpu"})["Car"]["id_switches"] <= 2


@pytest.mark.parametrize(
    ("directory", "class_name", "min_ap"),
    [
        ("validate/nuscenes", "Truck", 60),
        ("scenarios/children", "Pedestrian", 75),
        ("scenarios/low_poses", "Pedestrian", 75),
    ],
)
def test_open_weights_find_trucks_children_and_low_poses(shared, monkeypatch, directory, class_name, min_ap):
    monkeypatch.syspath_prepend(shared)
    metrics = importlib.import_module("scorecard").score_dataset(shared / "data" / directory, "open")
    assert metrics[class_name]["ap"] >= min_ap
