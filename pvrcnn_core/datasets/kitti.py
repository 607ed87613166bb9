"""KITTI's label and calibration files, and the conversion of boxes between its camera and LiDAR frames."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..formats.fields import narrow_coordinates
from ..formats.text import TextRow, is_number, parse_numbers, read_rows
from ..geometry.boxes import make_yaw_matrices, wrap_angle
from ..geometry.labels import IGNORED, LabeledBoxes
from ..utils.types import Array

FIELD_COUNT = 15  # of a label line
LIDAR_BOX_COLUMNS = [10, 11, 12, 9, 8, 7, 13]  # of `Annotations.values`, in the order x y z l w h yaw
IMAGE_SIZE = (1242, 375)  # KITTI's most common; the others are within 18 pixels
_KITTI_PRINCIPAL_POINT = (605, 179)
_PRINCIPAL_POINT_TOLERANCE = 10  # pixels
_CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", IGNORED)
_CLASSES_BY_LOWERCASE_NAME = {name.lower(): name for name in _CLASSES}
_UPRIGHT_TO_CAMERA = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
_AXIS_ALIGNMENT_TOLERANCE = 0.035  # the sine of 2 degrees
_MIN_VERTICAL_ALIGNMENT = 0.7  # the cosine between the camera's y and the LiDAR's z
_MIN_DEPTH = 1e-3
_UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def normalize_class_names(names: Iterable[str]) -> Array:
    """Return `names`, with KITTI's own classes in KITTI's capitalization."""
    return np.array([_CLASSES_BY_LOWERCASE_NAME.get(name.lower(), name) for name in names], str)


def _get_box_axes(to_camera: Array) -> Array:
    """Return the LiDAR-to-camera rotation that applies to headings and heights.

    KITTI's tools ignore a misalignment of about a degree between the sensors, so a nearly aligned rotation is rounded.
    """
    rotation = to_camera[:3, :3]
    return rotation.round() if np.abs(rotation - rotation.round()).max() < _AXIS_ALIGNMENT_TOLERANCE else rotation


@dataclass(frozen=True)
class Annotations:
    """The lines of a label or result file."""

    names: Array  # (M,) str
    # (M, 15): truncation, occlusion, alpha, the image box, h w l, the bottom center's x y z, rotation, score
    values: Array

    @staticmethod
    def from_rows(rows: list[TextRow]) -> Annotations:
        """A number after the 15 fields is the score. Other trailing words are ignored."""
        values = np.ones((len(rows), FIELD_COUNT))
        for index, (location, words) in enumerate(rows):
            if len(words) < FIELD_COUNT:
                raise ValueError(f"{location}: a KITTI line has 15 fields, or 16 with a score, not {len(words)}")
            has_score = len(words) > FIELD_COUNT and is_number(words[FIELD_COUNT])
            numbers = parse_numbers(words[1 : FIELD_COUNT + has_score], location)
            values[index, : len(numbers)] = numbers
        return Annotations(normalize_class_names(words[0] for _, words in rows), values)

    @staticmethod
    def read(path: Path) -> Annotations:
        return Annotations.from_rows(list(read_rows(path)))

    @property
    def image_boxes(self) -> Array:
        """(M, 4): left, top, right and bottom."""
        return self.values[:, 3:7]

    @property
    def has_box(self) -> Array:
        """(M,) bool. KITTI's DontCare is a region of the image, whose 3D size is negative."""
        return (self.names != IGNORED) | (self.values[:, 7:10] > 0).all(axis=1)

    def format_lines(self) -> str:
        return "".join(
            f"{name} {truncation:.2f} {occlusion:.0f} {' '.join(f'{value:.4f}' for value in values)}\n"
            for name, (truncation, occlusion, *values) in zip(self.names, self.values.tolist(), strict=True)
        )

    def to_boxes(self, to_camera: Array = _UPRIGHT_TO_CAMERA) -> Array:
        """Return (M, 7) boxes in the frame that the (4, 4) `to_camera` starts from.

        The default is the camera's own frame, with its axes renamed so that x is forward and z is up.
        """
        sizes = self.values[:, 9:6:-1]
        rotation = self.values[:, 13]
        from_camera = np.linalg.inv(to_camera)
        axes = _get_box_axes(to_camera)
        centers = self.values[:, 10:13] @ from_camera[:3, :3].T + from_camera[:3, 3] - sizes[:, 2:] / 2 * axes[1]
        headings = np.outer(np.cos(rotation), axes[0]) - np.outer(np.sin(rotation), axes[2])
        return np.column_stack([centers, sizes, np.arctan2(headings[:, 1], headings[:, 0])])

    def to_labeled_boxes(self, to_camera: Array = _UPRIGHT_TO_CAMERA) -> LabeledBoxes:
        """Return the lines that have a 3D box, with their scores. `to_camera` is as in `to_boxes`."""
        boxes = narrow_coordinates(self.to_boxes(to_camera))
        return LabeledBoxes(boxes, self.names, self.values[:, 14].astype(np.float32))[self.has_box]

    def to_untransformed_labels(self) -> LabeledBoxes:
        """Read the fields as labelCloud's `kitti_untransformed` writes them: center and yaw in the LiDAR's frame."""
        boxes = narrow_coordinates(self.values[:, LIDAR_BOX_COLUMNS])
        return LabeledBoxes(boxes, self.names, np.ones(len(boxes), np.float32))[self.has_box]


def _parse_matrix(path: Path, entries: dict[str, TextRow], column_count: int, *names: str) -> Array | None:
    """Return the first entry of `names` as a (4, 4) matrix; None if it is absent, empty or all zero."""
    location, words = next((entries[name.lower()] for name in names if name.lower() in entries), ("", []))
    values = np.array(parse_numbers(words, location))
    if not values.any():
        return None
    shapes = {3 * column_count: (3, column_count), 16: (4, 4)}
    if len(values) not in shapes:
        raise ValueError(f"{path} needs a line '{names[0]}:' with {3 * column_count} numbers, not {len(values)}")
    rows = values.reshape(shapes[len(values)])[:3]
    matrix = np.eye(4)
    matrix[:3, : rows.shape[1]] = rows
    return matrix


def _find_image_size(calibration_path: Path, projection: Array) -> tuple[int, int]:
    """Return the size of the frame's image; without one, KITTI's for its cameras, or twice the principal point."""
    for suffix in (".png", ".jpg"):
        image_path = calibration_path.parent.parent / "image_2" / f"{calibration_path.stem}{suffix}"
        if image_path.is_file() and image_path.stat().st_size:
            from PIL import Image

            with Image.open(image_path) as image:
                return image.size
    principal_point = projection[:2, 2]
    if np.abs(principal_point - _KITTI_PRINCIPAL_POINT).max() < _PRINCIPAL_POINT_TOLERANCE:
        return IMAGE_SIZE
    return round(2 * principal_point[0]), round(2 * principal_point[1])


@dataclass(frozen=True)
class Calibration:
    projection: Array  # (3, 4): rectified camera to the left color image; zero if the file has none
    to_camera: Array  # (4, 4): LiDAR to rectified camera
    from_imu: Array  # (4, 4): IMU to LiDAR
    image_size: tuple[int, int] = IMAGE_SIZE

    @staticmethod
    def read(path: Path) -> Calibration:
        """Read a file of the object or the tracking benchmark, which spell some names differently."""
        entries = {}
        for location, words in read_rows(path):
            name, *numbers = " ".join(words).replace(":", " ").split() or [""]
            entries[name.lower()] = (location, numbers)
        to_camera = _parse_matrix(path, entries, 4, "Tr_velo_to_cam", "Tr_velo_cam", "Tr_velo_to_cam_0", "Tr")
        if to_camera is None:
            raise ValueError(f"{path} needs a line 'Tr_velo_to_cam:' with 12 numbers")
        rectification = _parse_matrix(path, entries, 3, "R0_rect", "R_rect")
        if rectification is not None:
            to_camera = rectification @ to_camera
        if not math.isclose(abs(np.linalg.det(to_camera)), 1, abs_tol=0.1):
            raise ValueError(f"{path}: R0_rect and Tr_velo_to_cam are not a rigid transform")
        from_imu = _parse_matrix(path, entries, 4, "Tr_imu_to_velo", "Tr_imu_velo")
        projection = _parse_matrix(path, entries, 4, "P2")
        projection = np.zeros((3, 4)) if projection is None else projection[:3]
        image_size = _find_image_size(path, projection)
        return Calibration(projection, to_camera, np.eye(4) if from_imu is None else from_imu, image_size)

    @property
    def is_upright(self) -> bool:
        """Whether the camera's vertical axis is the LiDAR's z, as boxes with only a yaw require."""
        return bool(abs(self.to_camera[1, 2]) > _MIN_VERTICAL_ALIGNMENT)

    def _project_positions(self, positions: Array) -> tuple[Array, Array]:
        """Return the (..., 2) pixel coordinates and the depths of LiDAR `positions`."""
        matrix = self.projection @ self.to_camera
        projected = positions @ matrix[:, :3].T + matrix[:, 3]
        return projected[..., :2] / np.maximum(projected[..., 2:], _MIN_DEPTH), projected[..., 2]

    def is_in_image(self, positions: Array) -> Array:
        pixels, depths = self._project_positions(positions)
        return (depths > 0) & ((pixels >= 0) & (pixels < self.image_size)).all(axis=1)

    def compute_bearings(self, positions: Array) -> Array:
        """Return the unsigned horizontal angle of each of `positions` from the camera's optical axis."""
        right, _, forward = (positions @ self.to_camera[:3, :3].T + self.to_camera[:3, 3]).T
        return np.abs(np.arctan2(right, forward))

    def project_boxes(self, boxes: Array) -> tuple[Array, Array]:
        """Return the (M, 4) image boxes of LiDAR `boxes`, clipped to the image, and which of them are visible."""
        corners = (_UNIT_CORNERS * boxes[:, None, 3:6]) @ make_yaw_matrices(boxes[:, 6]).transpose(0, 2, 1)
        pixels, depths = self._project_positions(corners + boxes[:, None, :3])
        image_boxes = np.hstack([pixels.min(axis=1), pixels.max(axis=1)]).clip(0, np.tile(self.image_size, 2) - 1)
        return image_boxes, (depths.mean(axis=1) > 0) & (image_boxes[:, 2:] > image_boxes[:, :2]).all(axis=1)

    def to_annotations(self, detections: LabeledBoxes) -> Annotations:
        """Return KITTI results for the `detections` that show in the image. It inverts `Annotations.to_boxes`."""
        boxes = detections.boxes
        axes = _get_box_axes(self.to_camera)
        bottoms = (boxes[:, :3] + boxes[:, 5:6] / 2 * axes[1]) @ self.to_camera[:3, :3].T + self.to_camera[:3, 3]
        headings = make_yaw_matrices(boxes[:, 6])[:, :, 0] @ axes.T
        rotation = np.arctan2(-headings[:, 2], headings[:, 0])
        alpha = wrap_angle(rotation - np.arctan2(bottoms[:, 0], bottoms[:, 2]))
        image_boxes, is_visible = self.project_boxes(boxes)
        unknown = np.full((len(boxes), 2), -1)  # truncation and occlusion
        values = np.column_stack([unknown, alpha, image_boxes, boxes[:, 5:2:-1], bottoms, rotation, detections.scores])
        return Annotations(normalize_class_names(detections.classes)[is_visible], values[is_visible])


def find_calibration(scan_path: Path) -> Path | None:
    """Return the calibration file of a scan in KITTI's object or tracking layout."""
    parent = scan_path.absolute().parent
    for directory, name in ((parent, scan_path.stem), (parent.parent, parent.name)):
        if directory.name == "velodyne" and (path := directory.parent / "calib" / f"{name}.txt").is_file():
            return path
    return None
