"""Measures tracking, merging, deskewing and sweeps, for docs/fusion.md. Timings need an idle machine.

python test/integration/measure_stream.py DATA_DIRECTORY [kitti] [crowd] [fusion] [sweeps] [overhead]
"""

import itertools
import subprocess
import sys
import time
import types
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from samples import make_pose, transform_points
from stream_samples import (
    DRIVER_TIMES,
    EPOCH_NS,
    add_arc_odometry,
    add_pose,
    get_kept_fraction,
    get_scan_times,
    make_arc_poses,
    make_message,
    make_pipeline,
    make_skewed_message,
)

from pvrcnn_core import Detector
from pvrcnn_core.datasets.labeled import open_dataset
from pvrcnn_core.datasets.poses import read_lidar_poses
from pvrcnn_core.evaluation.tracking import TrackedBoxes, TrackingSample, evaluate_tracking
from pvrcnn_core.formats.point_files import read_cloud
from pvrcnn_core.geometry.boxes import make_yaw_matrices
from pvrcnn_core.geometry.detections import Detections
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.simulation import shapes
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.stream.tracker import Tracker
from pvrcnn_ros.conversions.clouds import decode_cloud
from pvrcnn_ros.pipeline import CloudGroup

PERIOD_S = 0.1
PERIOD_NS = 10**8
BASELINE_TRACKER = "d1c8753:pvrcnn_core/tracking.py"  # of release 0.2.0
METRICS = ("labels", "hota", "mota", "id_switches", "misses", "false_positives")
VELOCITY_METRICS = ("velocity_error_median", "velocity_error_p95", "velocity_error_max")


class Step(NamedTuple):
    """One cloud of a sequence, in the sensor's frame."""

    points: np.ndarray
    pose: np.ndarray
    labels: TrackedBoxes
    sample: object = None  # of KITTI, whose labels hold only in the camera's view


def load_kitti_steps(data_directory):
    samples = open_dataset(data_directory / "kitti_tracking", "all")
    return [
        Step(sample.read_cloud().to_array(), pose, TrackedBoxes(sample.labels, sample.track_ids), sample)
        for sample, pose in zip(samples, read_lidar_poses(samples), strict=True)
    ]


def simulate_crowd_steps(seed, lidar, step_count=80, person_count=30):
    """People cross a 24 m square at 0.8 to 1.6 m/s and avoid each other, while the robot drives through at 1 m/s."""
    rng = np.random.default_rng(seed)
    people = [shapes.make_pedestrian(rng) for _ in range(person_count)]
    positions = rng.permutation(np.mgrid[-12:12:2, -11:12:2].reshape(2, -1).T)[:person_count].astype(float)
    headings = np.arctan2(-positions[:, 1], -positions[:, 0]) + rng.uniform(-0.9, 0.9, person_count)
    preferred = rng.uniform(0.8, 1.6, (person_count, 1)) * np.column_stack([np.cos(headings), np.sin(headings)])
    velocities = preferred.copy()
    steps = []
    for index in range(step_count):
        robot_position = np.array([-4 + index * PERIOD_S, 0])
        offsets = positions[:, None] - np.vstack([positions, robot_position])
        distances = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-9
        repulsion = (6 * np.exp((0.6 - distances) / 0.3) * offsets / distances).sum(1)
        velocities += PERIOD_S * ((preferred - velocities) / 0.5 + repulsion)
        positions += PERIOD_S * velocities
        poses = np.column_stack([positions - robot_position, np.arctan2(velocities[:, 1], velocities[:, 0])])
        solids = [shapes.transform_solids(person, *pose) for person, pose in zip(people, poses, strict=True)]
        boxes = [
            [x, y, each.size[2] / 2 - lidar.height, *each.size, yaw]
            for each, (x, y, yaw) in zip(people, poses, strict=True)
        ]
        labels = LabeledBoxes(np.array(boxes), np.full(person_count, "Pedestrian"), np.ones(person_count))
        tracked = TrackedBoxes(labels, np.arange(person_count), velocities.copy())
        steps.append(Step(lidar.scan(np.vstack(solids), rng)[0], make_pose((*robot_position, lidar.height)), tracked))
    return steps


def run_pipeline(detector, steps, **settings):
    pipeline = make_pipeline(detector, tracking=True, **settings)
    results = []
    for index, step in enumerate(steps):
        add_pose(pipeline, step.pose, EPOCH_NS + index * PERIOD_NS, child="lidar")
        results.append(pipeline.process_message(make_message(step.points, EPOCH_NS + index * PERIOD_NS)))
    return results


def make_tracked_boxes(objects, ids, velocities=None):
    return TrackedBoxes(LabeledBoxes.from_detections(objects), np.array(ids, int), velocities)


def get_tracks(results):
    return [make_tracked_boxes(each.tracks.objects, each.tracks.ids, each.tracks.velocities) for each in results]


def get_detections(results):
    return [make_tracked_boxes(each.detections, each.ids) for each in results]


def run_baseline_tracker(steps, detections):
    module = sys.modules["baseline"] = types.ModuleType("baseline")
    source = subprocess.check_output(["git", "show", BASELINE_TRACKER], cwd=Path(__file__).parent, text=True)
    exec(source.replace("from .jit import Array", "Array = np.ndarray"), vars(module))
    tracker = module.Tracker(itertools.count(1))
    outputs = []
    for step, objects in zip(steps, detections, strict=True):
        ids, velocities = tracker(objects.apply_transform(step.pose).boxes, objects.classes, PERIOD_S)
        outputs.append(make_tracked_boxes(objects, ids, velocities @ step.pose[:3, :3]))
    return outputs


def find_scorable_boxes(sample, boxes):
    """As in KITTI's protocol, a box without a label is not scored outside the image, or half in a DontCare region."""
    has_label = (np.linalg.norm(boxes[:, None, :2] - sample.labels.boxes[:, :2], axis=2) < 2).any(1)
    regions = sample.annotations.image_boxes[~sample.annotations.has_box]
    rectangles, _ = sample.calibration.project_boxes(boxes)
    sizes = np.minimum(rectangles[:, None, 2:], regions[:, 2:]) - np.maximum(rectangles[:, None, :2], regions[:, :2])
    areas = (rectangles[:, 2:] - rectangles[:, :2]).prod(1)
    is_in_region = (sizes.clip(0).prod(2) > areas[:, None] / 2).any(1)
    return has_label | (sample.calibration.is_in_image(boxes[:, :3]) & ~is_in_region)


def score_tracks(sequences, class_name, distance, names=METRICS + VELOCITY_METRICS):
    """`sequences` holds pairs of steps and the TrackedBoxes for each."""
    samples = []
    for steps, outputs in sequences:
        samples.append([])
        for index, (step, tracks) in enumerate(zip(steps, outputs, strict=True)):
            if step.sample is not None:
                tracks = tracks[find_scorable_boxes(step.sample, tracks.objects.boxes)]
            samples[-1].append(TrackingSample(str(index), index * PERIOD_S, step.labels, tracks, step.pose))
    metrics = evaluate_tracking(samples, [class_name], distance)[class_name]
    return {name: metrics[name] for name in names}


def get_parked_speed_p95(steps, outputs, moving_label_id=8):
    """Return the 95th percentile of the speeds of the tracks within 1 m of a parked car's label."""
    speeds = []
    for step, tracks in zip(steps, outputs, strict=True):
        parked = step.labels[(step.labels.ids != moving_label_id) & (step.labels.objects.classes == "Car")].objects
        distances = np.linalg.norm(tracks.objects.boxes[:, None, :2] - parked.boxes[:, :2], axis=2)
        speeds += np.linalg.norm(tracks.velocities[(distances < 1).any(1)], axis=1).tolist()
    return round(float(np.quantile(speeds, 0.95)), 2)


def measure_kitti(detector, data_directory):
    steps = load_kitti_steps(data_directory)
    results = run_pipeline(detector, steps)
    baseline = run_baseline_tracker(steps, [result.detections for result in results])
    for name, outputs in (("tracks", get_tracks(results)), ("release 0.2.0", baseline)):
        print(name, score_tracks([(steps, outputs)], "Car", 1.0), "parked p95", get_parked_speed_p95(steps, outputs))


def measure_crowd(detector, data_directory):
    sequences = [simulate_crowd_steps(seed, Lidar(height=0.8)) for seed in (10, 11, 12)]
    results = [run_pipeline(detector, steps) for steps in sequences]
    print("tracks", score_tracks(zip(sequences, map(get_tracks, results), strict=True), "Pedestrian", 0.5))
    print(
        "detections",
        score_tracks(zip(sequences, map(get_detections, results), strict=True), "Pedestrian", 0.5, METRICS),
    )


def measure_fusion(detector, data_directory):
    """Print how many of the boxes of full scans are kept within 0.25 m when they are split or skewed."""
    rear_pose = make_pose((-0.5, 0, 0), (0, 0, 180))
    mounts = [("lidar", "rear", rear_pose)]
    box_count = 0
    kept_counts = {}
    for path in sorted((data_directory / "full_scans").glob("*.bin")):
        points = read_cloud(path).to_array()
        expected = detector(points)
        box_count += len(expected)
        is_front = points[:, 0] > 0
        rear_points = transform_points(points[~is_front], np.linalg.inv(make_arc_poses([0.02])[0] @ rear_pose))
        split = [make_message(points[is_front], EPOCH_NS), make_message(rear_points, EPOCH_NS + 2 * 10**7, "rear")]
        cases = {"split": (split, {}), "deskew off": ([make_skewed_message(points, "ouster")], {"deskew": False})}
        cases |= {driver: ([make_skewed_message(points, driver)], {}) for driver in DRIVER_TIMES}
        for name, (messages, settings) in cases.items():
            pipeline = make_pipeline(detector, *mounts, **settings)
            add_arc_odometry(pipeline, EPOCH_NS)
            kept_fraction = get_kept_fraction(pipeline.process_group(CloudGroup(messages)).detections, expected)
            kept_counts[name] = kept_counts.get(name, 0) + round(kept_fraction * len(expected))
    print(f"of {box_count} boxes", kept_counts)


def measure_sweeps(detector, data_directory):
    """Score single-frame detections by `sweep_count`, on whole clouds and on a random eighth of their points."""
    rng = np.random.default_rng(0)
    datasets = {
        "kitti": (load_kitti_steps(data_directory), "Car", 1.0),
        "crowd": (simulate_crowd_steps(10, Lidar(height=0.8), 40), "Pedestrian", 0.5),
    }
    for name, (steps, class_name, distance) in datasets.items():
        for fraction in (1, 1 / 8):
            thinned = [step._replace(points=step.points[rng.random(len(step.points)) < fraction]) for step in steps]
            for sweep_count in (1, 3):
                results = run_pipeline(detector, thinned, sweep_count=sweep_count)
                outputs = get_detections(results)
                milliseconds = 1000 * np.median([sum(each.detections.seconds.values()) for each in results])
                scores = score_tracks(
                    [(thinned, outputs)], class_name, distance, ("labels", "misses", "false_positives")
                )
                print(
                    name, f"fraction {fraction}, sweep_count {sweep_count}, {milliseconds:.0f} ms", scores, flush=True
                )


def time_call(function, run_count=40):
    """Return the median CPU time in milliseconds."""
    durations = []
    for _ in range(run_count):
        start_time = time.thread_time()
        function()
        durations.append(time.thread_time() - start_time)
    return round(1000 * float(np.median(durations)), 2)


def time_tracker(track_count):
    rng = np.random.default_rng(0)
    tracker = Tracker()
    boxes = np.tile([0, 0, 0, 0.7, 0.6, 1.7, 0], (track_count, 1))
    boxes[:, :2] = np.column_stack(np.divmod(np.arange(track_count), round(track_count**0.5))) * 2
    covariances = np.tile(np.eye(6) * 0.01, (track_count, 1, 1))
    scores = np.ones(track_count, np.float32)
    detections = Detections(boxes, scores, ["Pedestrian"] * track_count, make_yaw_matrices(boxes[:, 6]), covariances)

    def update_tracker():
        boxes[:, :2] += rng.normal(0.1, 0.03, (track_count, 2))
        tracker.update_tracks(detections.apply_transform(np.eye(4)), scores > 0, PERIOD_S)
        tracker.get_tracks().apply_transform(np.eye(4))

    return time_call(update_tracker)


def measure_overhead(detector, data_directory):
    points = read_cloud(min((data_directory / "full_scans").glob("*.bin"))).to_array()[:65_000]
    times = (get_scan_times(points) * 1e9).astype("<u4")
    messages = [make_message(points, EPOCH_NS, t=times), make_message(points, EPOCH_NS + 2 * 10**7, "rear", t=times)]
    clouds = [decode_cloud(message) for message in messages]
    pipeline = make_pipeline(detector, ("lidar", "rear", make_pose((-1, 0, 0), (0, 0, 180))), tracking=True)
    add_arc_odometry(pipeline, EPOCH_NS)
    print("ms to deskew and merge two clouds of 65,000 points", time_call(lambda: pipeline.stream.add_clouds(clouds)))
    print("ms to track, by track count", {count: time_tracker(count) for count in (100, 1000)})


if __name__ == "__main__":
    cpu_detector = Detector(device="cpu")
    for measure in (measure_kitti, measure_crowd, measure_fusion, measure_sweeps, measure_overhead):
        if measure.__name__.removeprefix("measure_") in sys.argv[2:] or len(sys.argv) == 2:
            print(measure.__name__, flush=True)
            measure(cpu_detector, Path(sys.argv[1]))
