"""The one path from points to boxes that every interface takes."""

from __future__ import annotations

import functools
import os
import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import logit

from . import ops
from .geometry.boxes import make_yaw_matrices
from .geometry.detections import Detections
from .geometry.ground import Ground
from .geometry.point_cloud import INTENSITY, PointCloud
from .model_config import NetworkConfig
from .network import limits
from .ops.layout import PointBatch, PointSet
from .postprocessing.class_filter import ClassFilter
from .postprocessing.pose_errors import PoseErrorModel
from .postprocessing.predictions import Predictions, estimate_covariances
from .preprocessing.inversion import load_inversion_kernels
from .preprocessing.normalization import NetworkInput, normalize_cloud
from .preprocessing.sensor_state import SensorState, estimate_sensor_state
from .preprocessing.validation import OUT_OF_RANGE, diagnose_fields
from .runtime.preparation import build_runner
from .runtime.runners import Runner
from .runtime.sectors import Sectors
from .settings import Settings, get_definitions
from .utils.types import Array
from .weights.native import Model, assemble_network
from .weights.sources import load_model

TRUNCATED = "the scene has more objects than the network has proposals for, so boxes are missing"


def _apply_settings(config: NetworkConfig, settings: Settings) -> NetworkConfig:
    """Return the configuration to run. Thresholds apply after NMS, where they can change between clouds."""
    config = replace(
        config,
        detections=replace(config.detections, min_score=0),
        second_stage=settings.second_stage,
        keypoints=settings.keypoints or config.keypoints,
    )
    return config if settings.upstream else limits.remove_output_limits(config)


def _make_batch(network_input: NetworkInput) -> PointBatch:
    points = torch.from_numpy(network_input.points)[None]
    origins = network_input.sensor_origins[:, :2].copy()
    if not origins.any():
        return PointBatch(points)
    index = network_input.sensor_index
    return PointBatch(points, torch.from_numpy(origins)[None], None if index is None else torch.from_numpy(index)[None])


class Detector:
    """Detects boxes in a `PointCloud`, or an (N, 3) or (N, 4) array with z up. It keeps no state between clouds.

    The keyword arguments are the fields of `settings.Settings`.
    """

    def __init__(self, weights: str | os.PathLike[str] | Model = "bundled", **settings: Any) -> None:
        settings = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in settings.items()}
        settings["weights"] = "" if isinstance(weights, Model) else os.fspath(weights)
        self.settings = Settings.from_mapping(settings)
        self.model = weights if isinstance(weights, Model) else load_model(self.settings.weights, self.settings.config)
        self.config = _apply_settings(self.model.network.config, self.settings)
        self.input_spec = self.config.input_spec
        if self.settings.upstream:
            self.input_spec = replace(self.input_spec, ground_model="none", intensity_convention="raw")
        self.update()
        self.runner = self._build_runner(self.config)
        self._sectors = None if self.settings.upstream or self.config.field_of_view >= 360 else Sectors(self.config)
        self._error_models = [self.model.errors.get(name, PoseErrorModel()) for name in self.config.class_names]
        self._lock = threading.Lock()

    def update(self, **changes: Any) -> None:
        """Change `score_threshold`, `class_thresholds` or `classes`."""
        settings = Settings.from_mapping({**vars(self.settings), **changes})
        if fixed := [each.name for each in get_definitions(Settings) if each.name in changes and not each.live]:
            raise ValueError(f"{fixed[0]} cannot change in a running detector")
        self.class_filter = ClassFilter(self.model.network.config, settings)
        self.settings = settings

    def __call__(self, points: PointCloud | ArrayLike, ground: Ground | None = None) -> Detections:
        cloud = self._to_point_cloud(points)
        return self.detect_objects(cloud, self.estimate_sensor_state(cloud, ground=ground))

    def estimate_sensor_state(
        self, points: PointCloud | ArrayLike, up: Array | None = None, ground: Ground | None = None
    ) -> SensorState:
        """Estimate the ground and the intensity scale. `up` and `ground` are in the cloud's frame.

        Raises ValueError for a cloud that lies far from its origin and does not tell where its sensor is.
        """
        cloud = self._to_point_cloud(points)
        if self.settings.upstream:
            return SensorState(Ground(0.0), Ground(-self.config.ground_z), 1.0)
        sensor_state = estimate_sensor_state(cloud, self.settings, up, ground, self.input_spec)
        is_sensor_located = ground is not None or self.settings.sensor_height is not None or cloud.center.any()
        if sensor_state.input_warning == OUT_OF_RANGE and not is_sensor_located:
            raise ValueError(f"{OUT_OF_RANGE}. If the sensor is at the origin, set sensor_height")
        return sensor_state

    def detect_objects(self, cloud: PointCloud, sensor_state: SensorState) -> Detections:
        """Return the boxes in the frame of `cloud`, sorted by descending score."""
        return self.detect_candidates(cloud, sensor_state, threshold_scale=1.0)[0]

    def detect_candidates(
        self, cloud: PointCloud, sensor_state: SensorState, threshold_scale: float
    ) -> tuple[Detections, Array]:
        """Return the boxes that reach `threshold_scale` times their threshold, and the mask of those that reach it."""
        start_time = time.perf_counter()
        class_filter = self.class_filter
        network_input = normalize_cloud(
            cloud, sensor_state, self.input_spec, self.settings.body_box, keep_invalid_points=self.settings.upstream
        )
        predictions, is_truncated = self._run_network(_make_batch(network_input))
        predictions = predictions.apply_thresholds(class_filter.thresholds * threshold_scale)
        warnings = sensor_state.get_warnings() + diagnose_fields(cloud, self.config.input_spec)
        detections = replace(
            self._build_detections(predictions, network_input, sensor_state, class_filter.names),
            warnings=(*warnings, TRUNCATED) if is_truncated else warnings,
            seconds={"network": time.perf_counter() - start_time},
        )
        return detections, predictions.scores >= class_filter.thresholds[predictions.labels]

    def warm_up(self) -> None:
        """Compile or load every kernel, so that the first real cloud is not slow."""
        points = np.random.default_rng(0).uniform((2, -8, -1.5, 0), (18, 8, -1.4, 1), (4000, 4)).astype(np.float32)
        cloud = PointCloud.from_array(points)
        self.detect_objects(cloud, self.estimate_sensor_state(cloud, up=np.array([0, 0, 1.0])))
        if not self.settings.upstream:
            load_inversion_kernels()
        if self.runner.device.type == "cpu" and self.config.keypoint_sampling == "farthest":
            # A scene without proposals samples no keypoints.
            ops.sample_farthest_points(PointSet.from_batch(torch.from_numpy(points)[None]), 2)

    def _to_point_cloud(self, points: PointCloud | ArrayLike) -> PointCloud:
        if isinstance(points, PointCloud):
            return points
        return PointCloud.from_array(points, self.config.array_fields or self.config.point_fields or (INTENSITY,))

    def _build_detections(
        self, predictions: Predictions, network_input: NetworkInput, sensor_state: SensorState, class_names: list[str]
    ) -> Detections:
        rotations = network_input.ground.rotation.T @ make_yaw_matrices(predictions.boxes[:, 6])
        reports_logits = self.settings.upstream and self.config.report_logits
        return Detections(
            boxes=network_input.restore_boxes(predictions.boxes),
            scores=logit(predictions.scores) if reports_logits else predictions.scores,
            classes=[class_names[label] for label in predictions.labels],
            rotations=rotations,
            covariances=estimate_covariances(predictions, rotations, self._error_models),
            ground=sensor_state.ground and sensor_state.ground.move_origin(-network_input.center),
            intensity_scale=sensor_state.intensity_scale,
        )

    def _build_runner(self, config: NetworkConfig) -> Runner:
        return build_runner(assemble_network(config, self.model.network.state_dict()), self.settings)

    @functools.cached_property
    def _crowd_runner(self) -> Runner:
        config = limits.raise_proposal_limits(self.config)
        return self._build_runner(replace(config, keypoints=self.settings.keypoints or config.keypoints))

    @torch.no_grad()
    def _run_network(self, batch: PointBatch) -> tuple[Predictions, bool]:
        """Return the boxes, and whether some are missing. A truncated cloud runs again with higher limits."""
        with self._lock, self.runner.limit_torch_threads():
            if self._sectors is not None:
                batch, bearings = self._sectors.split_cloud(batch)
            boxes, cutoff_scores = self.runner.predict_boxes(batch)
            is_truncated = not self.settings.upstream and limits.is_truncated(boxes, cutoff_scores, self.config)
            if is_truncated:
                boxes, cutoff_scores = self._crowd_runner.predict_boxes(batch)
                is_truncated = limits.is_truncated(boxes, cutoff_scores, self.config)
            if self._sectors is not None:
                boxes = self._sectors.merge_boxes(boxes, bearings)
        valid = boxes.valid[0].numpy()
        return Predictions(*(values[0].numpy()[valid] for values in boxes[:3])), is_truncated
