from dataclasses import replace

import numpy as np
import pytest
import torch
from training_samples import make_car_scan, make_dataset

from pvrcnn_core import ops
from pvrcnn_core.geometry.boxes import make_yaw_matrices
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.simulation import shapes
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.training.augmentation import LabeledScan
from pvrcnn_core.training.batches import Batches
from pvrcnn_core.training.cropping import crop_sector, index_scan
from pvrcnn_core.training.dataset import extract_objects, get_point_box_indices, preprocess_sample
from pvrcnn_core.training.ground_truth_sampler import GroundTruthSampler, reshape_as_pickup
from pvrcnn_core.training.hard_negatives import extract_hard_negatives
from pvrcnn_core.training.occlusion import find_unoccluded_points
from pvrcnn_core.training.packing import load_training_dataset, write_pack
from pvrcnn_core.training.recipe import Augmentation, DatasetOptions, Supervision, load_recipe
from pvrcnn_core.training.setup import fit_recipe


def make_batches(dataset, preset="robot", datasets=None, **augmentation):
    recipe = load_recipe(preset)
    augmentation = replace(recipe.augmentation, mesh_people=10, **augmentation)
    recipe = replace(recipe, batch_size=6, augmentation=augmentation, datasets=datasets or {})
    recipe, dataset = fit_recipe(recipe, dataset, [], None)
    return Batches(dataset, recipe, 0, 1)


@pytest.mark.parametrize(
    ("preset", "changes"), [("robot", {}), ("robot", {"sector_points": None, "window": 19.2}), ("kitti", {})]
)
def test_augmented_boxes_contain_points_and_do_not_overlap(street, preset, changes):
    batches = make_batches(make_dataset(*street[:2]), preset, **changes)
    batch = batches[0]
    torch.testing.assert_close(batches[0], batch, equal_nan=True)
    assert (batch.labels >= 0).sum() > 4
    for points, boxes, labels in zip(batch.points, batch.boxes, batch.labels, strict=True):
        learned = boxes[labels >= 0]
        point_counts = np.bincount(
            get_point_box_indices(points.numpy(), learned.numpy()) + 1, minlength=len(learned) + 1
        )
        assert (point_counts[1:] > 0).all()
        assert (ops.compute_bev_overlap(learned, learned).fill_diagonal_(0) < 0.15).all()


def test_dataset_options_mark_unlabeled_classes_and_loose_boxes():
    options = {"scenes": DatasetOptions(supervision=("axis",), dense=False)}
    batches = make_batches(
        make_dataset(*make_car_scan()), datasets=options, mesh_scenes=0, simulated=0, mesh_objects=0, hide=0
    )
    batch = batches[0]
    assert batches.network_config.class_names == ("Car",)
    assert batch.supervision[batch.labels == 0].tolist() == [Supervision.AXIS] * 6
    batches = make_batches(make_dataset(*make_car_scan()), mesh_scenes=1e-9, simulated=0)
    assert batches[0].labeled_classes.tolist() == [[True, False, False, False]] * 6


def test_sector_keeps_every_box_that_has_points_in_it(street, rng):
    sample = preprocess_sample(*street[:2])
    labels = np.arange(len(sample.labels.boxes))
    indexed = index_scan(LabeledScan(sample.points, sample.labels.boxes, labels, labels, 1.0), 50, is_sorted=True)
    for _ in range(10):
        scan = crop_sector(indexed, len(sample.points) // 4, rng).scan
        expected = set(get_point_box_indices(scan.points, sample.labels.boxes)) - {-1}
        assert len(scan.points) == len(sample.points) // 4
        assert set() < expected <= set(scan.labels)


def test_hard_negatives_are_unlabeled_clusters_and_get_no_box(rng):
    car = shapes.transform_solids(shapes.make_car(np.random.default_rng(0)), 4, 3, 0.4)
    post = shapes.make_solid((5, -3, 1), (0.2, 0.2, 2))
    person = shapes.make_solid((-4, 0, 0.9), (0.3, 0.5, 1.8))
    wall = shapes.make_solid((0, -7, 1), (8, 0.2, 2))
    points, _ = Lidar(64, -30, 5, 1.73, 1024, max_range=12).scan(np.vstack([car, post, person, wall]), rng)
    boxes = np.vstack([make_car_scan()[1].boxes, np.float32([-4, 0, -0.83, 0.3, 0.5, 1.8, 0])])
    sample = preprocess_sample(points, LabeledBoxes(boxes, np.array(["Car", "DontCare"]), np.ones(2)))
    (hard_negative,) = extract_hard_negatives(sample)
    np.testing.assert_allclose(hard_negative.box[:3], (5, -3, 1), atol=0.15)

    sampler = GroundTruthSampler([], [hard_negative], ["Car"], Augmentation(decoys=50, relocate=True))
    scan = LabeledScan(sample.points, sample.labels.boxes, np.array([0, -1]), np.zeros(2, int), 1.73)
    pasted = sampler.paste_objects(scan, np.array([6j]), rng)
    np.testing.assert_array_equal(pasted.boxes, scan.boxes)
    assert pasted.labels.tolist() == [0, -1]
    before, after = (
        ((np.hypot(*(cloud[:, :2] - (0, 6)).T) < 1.5) & (cloud[:, 2] > 0.5)).sum()
        for cloud in (scan.points, pasted.points)
    )
    assert before == 0 < after


def test_pickup_has_an_open_bed(rng):
    pickup = reshape_as_pickup(next(extract_objects(preprocess_sample(*make_car_scan()))), rng)
    local = pickup.points[:, :3] @ make_yaw_matrices(pickup.box[6]) / pickup.box[3:6]
    assert pickup.box[3] >= 5 and np.abs(local).max() < 0.501
    assert local[local[:, 0] < -0.19, 2].max() < 0.22 < local[:, 2].max()


def test_occluder_hides_only_points_behind_it():
    points = np.float32([[-10, 0.1, 0.5, 0], [-10, -0.1, 0.5, 0], [-4, 0, 0.5, 0], [-10, 0, 1.5, 0], [-10, 3, 0.5, 0]])
    is_visible = find_unoccluded_points(points, 1.0, np.array([[np.pi, 0.1, 5, 0]]))
    assert is_visible.tolist() == [False, False, True, True, True]


def test_pack_loads_as_the_original(street, tmp_path):
    dataset = make_dataset(*street[:2])
    (sample,) = dataset.scene_sets[0].samples
    dataset.object_bank += extract_objects(sample)
    write_pack(dataset, tmp_path)
    packed = load_training_dataset(sorted(tmp_path.iterdir()))
    ((name, (packed_sample,)),) = packed.scene_sets
    assert name == "scenes"
    np.testing.assert_allclose(packed_sample.points[:, :3], sample.points[:, :3], atol=0.0101)
    np.testing.assert_allclose(packed_sample.points[:, 3], sample.points[:, 3], atol=0.0101)
    np.testing.assert_array_equal(packed_sample.labels.boxes, sample.labels.boxes)
    assert len(packed.object_bank) == len(dataset.object_bank) > 0
    assert packed.compute_fingerprint() == dataset.compute_fingerprint()
