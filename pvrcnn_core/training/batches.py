"""Draws augmented batches. A step's batch depends only on the seed, so a resumed run repeats it."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ..model_config import NetworkConfig
from ..simulation.street import Street, sample_lidar
from ..utils.types import Array
from . import augmentation
from .augmentation import IGNORE, LabeledScan
from .cropping import IndexedScan, crop_sector, crop_window, index_scan
from .dataset import (
    ObjectSample,
    SceneSet,
    TrainingDataset,
    TrainingSample,
    extract_objects,
    flatten_terrain,
    get_point_box_indices,
    preprocess_sample,
)
from .ground_truth_sampler import GroundTruthSampler
from .hard_negatives import extract_hard_negatives
from .mesh_sampler import MeshSampler
from .recipe import DatasetOptions, Recipe, Supervision

TRAINING_STREETS = range(1000, 1400)  # seeds that tests and the demo do not use
_MIN_POINT_COUNT = 3
_MAX_HARD_NEGATIVE_SCENES = 200  # of each set
_RESCAN_SECTOR_FACTOR = 2.5  # rescanning keeps a fraction of the points


class Batch(NamedTuple):
    points: Tensor  # (B, N, 4), padded with NaN
    sensor_origins: Tensor  # (B, 1, 2)
    boxes: Tensor  # (B, M, 7), padded with NaN
    labels: Tensor  # (B, M), padded with IGNORE
    supervision: Tensor  # (B, M) `Supervision` flags
    labeled_classes: Tensor  # (B, classes) bool: whether everything without a box is background for the class


_PADDING_VALUES = (math.nan, 0, math.nan, IGNORE, 0, 0)


class _Source(NamedTuple):
    scans: list[IndexedScan]
    options: DatasetOptions
    labeled_classes: Array  # (classes,) bool
    objects: list[ObjectSample]
    hard_negatives: list[ObjectSample]


def get_training_config(recipe: Recipe) -> NetworkConfig:
    """Return the network's configuration for one crop. Its weights fit any range."""
    config = recipe.network
    window = recipe.augmentation.window
    if window is None:
        return config
    if config.voxel_features != "relative":
        raise ValueError("training on windows needs voxel_features: relative")
    half = window / 2
    return replace(config, lower=(-half, -half, config.lower[2]), upper=(half, half, config.upper[2]))


class Batches(Dataset[Batch]):
    """Item `step` is this process's shard of that step's samples."""

    def __init__(self, dataset: TrainingDataset, recipe: Recipe, rank: int, world_size: int) -> None:
        self.recipe = recipe
        self.augmentation = config = recipe.augmentation
        self.network_config = get_training_config(recipe)
        self.rank = rank
        self.batch_size = max(1, recipe.batch_size // world_size)
        self.get_street = functools.cache(self._simulate_street)
        self.sources = [self._prepare_source(scene_set) for scene_set in dataset.scene_sets]
        weights = np.array([source.options.weight for source in self.sources])
        self.source_probabilities = weights / weights.sum()

        objects = [(entry, int(Supervision.ALL)) for entry in dataset.object_bank]
        objects += [(entry, source.options.supervision_flags) for source in self.sources for entry in source.objects]
        hard_negatives = [entry for source in self.sources for entry in source.hard_negatives]
        pasted = [entry for entry, supervision in objects if supervision == Supervision.ALL]
        self.ground_truth_sampler = GroundTruthSampler(pasted, hard_negatives, recipe.network.class_names, config)
        if config.mesh_scenes or config.mesh_objects:
            objects += [(entry, 0) for entry in hard_negatives]
            self.mesh_sampler = MeshSampler(objects, recipe.network.class_names, config, recipe.seed)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, step, self.rank])
        columns = zip(*(self._draw_sample(rng) for _ in range(self.batch_size)), strict=True)
        pairs = zip(columns, _PADDING_VALUES, strict=True)
        return Batch(*(pad_sequence([*map(torch.from_numpy, arrays)], True, padding) for arrays, padding in pairs))

    def _index_sample(self, sample: TrainingSample, supervision: int) -> IndexedScan:
        config = self.recipe.network
        names = config.class_names
        labels = np.array([names.index(name) if name in names else IGNORE for name in sample.labels.classes], int)
        flags = np.full(len(labels), supervision)
        scan = LabeledScan(sample.points, sample.labels.boxes, labels, flags, sample.sensor_height)
        return index_scan(scan, 0.85 * max(config.upper[:2]), is_sorted=self.augmentation.sector_points is not None)

    def _prepare_source(self, scene_set: SceneSet) -> _Source:
        options = self.recipe.get_dataset_options(scene_set.name)
        names = [name.lower() for name in self.recipe.network.class_names]
        labeled_names = (scene_set.get_class_names() or names) if options.classes is None else options.classes
        labeled_classes = np.isin(names, [name.lower() for name in labeled_names])
        samples = [flatten_terrain(sample, self.recipe.network.input_spec) for sample in scene_set.samples]
        scans = [self._index_sample(sample, options.supervision_flags) for sample in samples]
        objects = [entry for sample in samples if options.dense for entry in extract_objects(sample)]
        hard_negatives = []
        # An unlabeled cluster is background only where every class is labeled.
        if self.augmentation.decoys and options.dense and labeled_classes.all():
            stride = len(samples) // _MAX_HARD_NEGATIVE_SCENES + 1
            hard_negatives = [entry for sample in samples[::stride] for entry in extract_hard_negatives(sample)]
        return _Source(scans, options, labeled_classes, objects, hard_negatives)

    def _simulate_street(self, seed: int) -> IndexedScan:
        street = Street(seed)
        points, labels, _ = street.scan(sample_lidar(street.rng))
        return self._index_sample(preprocess_sample(points, labels), Supervision.ALL)

    def _draw_sample(self, rng: Generator) -> tuple[Array, ...]:
        config = self.augmentation
        labeled_classes = np.ones(len(self.network_config.classes), bool)
        variant = rng.random()
        if variant < config.mesh_scenes:
            scan, _, center = self._crop_scan(self._index_mesh_scan(self.mesh_sampler.draw_scan(rng)), None, rng)
        elif variant < config.mesh_scenes + config.simulated:
            street = self.get_street(TRAINING_STREETS[rng.integers(len(TRAINING_STREETS))])
            scan, _, center = self._crop_scan(street, config.sector_points, rng)
        else:
            source = self.sources[rng.choice(len(self.sources), p=self.source_probabilities)]
            scan, center = self._draw_real_scan(source, rng)
            labeled_classes = source.labeled_classes
        scan = self._rotate_scan(scan, rng) if config.window is None else scan
        if config.undulation:
            scan = augmentation.undulate_ground(scan, config.undulation, rng)
        scan, sensor_xy = augmentation.apply_global_augmentation(
            scan, center, self.network_config.ground_z, config, rng
        )
        points, boxes, labels, supervision, _ = self._finish_scan(scan, rng)
        return points, sensor_xy[None], boxes, labels, supervision, labeled_classes

    def _index_mesh_scan(self, scan: LabeledScan) -> IndexedScan:
        if self.augmentation.window is None:
            return IndexedScan(scan, np.zeros(0, complex))
        return index_scan(scan, max(self.recipe.network.upper[:2]), is_sorted=False)

    def _draw_real_scan(self, source: _Source, rng: Generator) -> tuple[LabeledScan, complex]:
        config = self.augmentation
        is_rescanned = source.options.dense and rng.random() < config.rescan
        point_count = config.sector_points and round(
            config.sector_points * (_RESCAN_SECTOR_FACTOR if is_rescanned else 1)
        )
        scan, locations, center = self._crop_scan(source.scans[rng.integers(len(source.scans))], point_count, rng)
        if source.options.dense:
            scan = self.ground_truth_sampler.paste_objects(scan, locations, rng)
        if is_rescanned:
            scan = augmentation.rescan_sparsely(scan, rng)
        if config.mesh_objects:
            scan = self.mesh_sampler.insert_objects(scan, locations, rng)
        return augmentation.occlude_objects(scan, config.hide, rng), center

    def _draw_rotation(self, rng: Generator) -> tuple[float, int]:
        return math.radians(self.augmentation.rotation) * rng.uniform(-1, 1), 1 if rng.random() < 0.5 else -1

    def _rotate_scan(self, scan: LabeledScan, rng: Generator) -> LabeledScan:
        return augmentation.rotate_and_mirror(scan, *self._draw_rotation(rng))

    def _crop_scan(
        self, indexed: IndexedScan, sector_points: int | None, rng: Generator
    ) -> tuple[LabeledScan, Array, complex]:
        """Return the crop, the locations in it, and its center. A window is axis-aligned, so it is rotated first."""
        config = self.augmentation
        if config.window is not None:
            angle, mirror = self._draw_rotation(rng)
            locations = (indexed.locations if mirror > 0 else indexed.locations.conj()) * np.exp(1j * angle)
            rotated = IndexedScan(augmentation.rotate_and_mirror(indexed.scan, angle, mirror), locations)
            return crop_window(rotated, config.window / min(config.scale), rng)
        scan, locations = indexed if sector_points is None else crop_sector(indexed, sector_points, rng)
        return scan, locations, 0j

    def _finish_scan(self, scan: LabeledScan, rng: Generator) -> LabeledScan:
        """Drop the boxes without points, ignore those with few or out of range, and add one row of padding."""
        config = self.network_config
        points = rng.permutation(scan.points) if config.voxel_features == "absolute" else scan.points
        counts = np.bincount(get_point_box_indices(points, scan.boxes) + 1, minlength=len(scan.boxes) + 1)[1:]
        is_in_range = ((scan.boxes[:, :3] > config.lower) & (scan.boxes[:, :3] < config.upper)).all(1)
        labels = np.where(is_in_range & (counts >= _MIN_POINT_COUNT), scan.labels, IGNORE)
        padding = np.full((1, 7), np.nan, np.float32)
        scan = scan._replace(points=np.vstack([points, padding[:, :4]]), labels=labels).select_boxes(counts > 0)
        return scan.append_boxes(padding, np.array([IGNORE]), 0)
