"""The parameters of a training run. The defaults are the paper's KITTI recipe."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntFlag
from pathlib import Path
from typing import Any, Literal

from ..model_config import NetworkConfig, SelectionConfig
from ..utils.files import find_config_file, read_yaml
from ..utils.schema import build_dataclass

PRESETS = ("robot", "kitti", "open", "full")


class Supervision(IntFlag):
    """The components of a label, besides its center, that are accurate enough to learn."""

    SIZE = 1
    AXIS = 2  # the yaw modulo 180 degrees
    HEADING = 4
    ALL = SIZE | AXIS | HEADING


@dataclass(frozen=True)
class DatasetOptions:
    """How to use one directory of scenes."""

    weight: float = 1.0  # relative frequency among the directories
    # The classes that it labels completely; no other is learned as background there.
    # None means the classes among its labels, or all classes if it has no label.
    classes: tuple[str, ...] | None = None
    supervision: tuple[Literal["size", "axis", "heading"], ...] = ("size", "axis", "heading")
    dense: bool = True  # beams at most about 0.5 degrees apart: it is rescanned, and gives and takes pasted objects

    @property
    def supervision_flags(self) -> int:
        return sum(Supervision[name.upper()] for name in set(self.supervision))


@dataclass(frozen=True)
class Augmentation:
    window: float | None = None  # train on squares of this side in meters, instead of whole scans
    sector_points: int | None = None  # train on sectors of about this many points, instead of whole scans
    simulated: float = 0.0  # fraction of the samples from the simulator of solids
    mesh_scenes: float = 0.0  # fraction of the samples from the mesh simulator
    mesh_objects: int = 0  # the most objects that are ray-cast into each real scan
    mesh_people: int = 2000  # the number of distinct person meshes; the other assets scale with it
    scanned_objects: float = 0.0  # fraction of the ray-cast objects that are surfaces made from real objects' points
    paste: dict[str, int] = field(default_factory=lambda: {"Car": 15, "Pedestrian": 10, "Cyclist": 10})
    paste_others: int = 2  # for each class that `paste` does not name
    decoys: int = 0  # hard negatives: unlabeled clusters from the scenes, pasted as background
    relocate: bool = False  # paste at any bearing, at the object's own range, and cast shadows
    object_scale: tuple[float, float] = (1.0, 1.0)  # for half of the pasted objects
    pickups: float = 0.0  # fraction of the relocated cars that are reshaped as pickups, which KITTI lacks
    darken: float = 0.0  # fraction of the pasted objects that lose many of their weak returns
    hide: float = 0.0  # fraction of the objects that are partly occluded, or truncated by the edge of the view
    rotation: float = 45.0  # degrees in each direction
    scale: tuple[float, float] = (0.95, 1.05)
    tilt: float = 0.0  # standard deviation, degrees
    lift: float = 0.0  # standard deviation, meters
    undulation: float = 0.0  # typical amplitude of smooth height errors at 15 m, meters
    rescan: float = 0.0  # fraction of the scans that are resampled with fewer beams, from another height
    noise: float = 0.0  # greatest standard deviation of the points, meters

    def __post_init__(self) -> None:
        if self.window is not None and self.sector_points is not None:
            raise ValueError("window and sector_points exclude each other")
        if not 0 <= self.simulated + self.mesh_scenes <= 1:
            raise ValueError("simulated and mesh_scenes must add up to a fraction between 0 and 1")


@dataclass(frozen=True)
class LossWeights:
    proposal: float = 1.0
    keypoint: float = 1.0
    refinement: float = 1.0
    centre_score: float = 0.6  # of the scores within a center head's proposal loss, relative to its boxes


@dataclass(frozen=True)
class Recipe:
    network: NetworkConfig = NetworkConfig(max_voxels=16_000)
    aliases: dict[str, str] = field(default_factory=dict)  # labels to learn as another class
    fit_anchors: bool = False  # size the anchors of the preset's own classes from the labels too
    datasets: dict[str, DatasetOptions] = field(default_factory=dict)  # by directory name
    augmentation: Augmentation = field(default_factory=Augmentation)
    losses: LossWeights = LossWeights()

    epochs: int = 80
    steps: int | None = None  # overrides `epochs`
    batch_size: int = 16  # over all processes
    first_phase: float = 0.0  # fraction of the steps that omit the second stage
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 0.01
    warm_up: float = 0.4  # fraction of the steps
    weight_decay: float = 0.01
    mixed_precision: bool = True  # bfloat16, on hardware that has it
    seed: int = 0

    proposals: SelectionConfig = SelectionConfig(9000, 0.8, 512)
    rois: int = 128  # drawn from each sample's proposals
    # iou: RoIs are balanced by IoU, and the confidence learns their IoU, as in the paper.
    # match: RoIs are drawn by score, and the confidence learns whether the refined box matches a label, so that
    # a score means the same for small and large objects, and for sparse and dense sensors.
    confidence_target: Literal["iou", "match"] = "iou"
    false_rois: int = 0  # with `iou`: additional RoIs, the best-scoring proposals that overlap no label
    foreground_share: float = 0.5  # with `iou`
    foreground_iou: float = 0.55  # an RoI above this learns its label's box
    keypoints: tuple[int, int] | None = None  # the range that each step's keypoint count is drawn from

    def __post_init__(self) -> None:
        step_count = 1 if self.steps is None else self.steps
        if min(self.epochs, self.batch_size, self.rois, self.learning_rate, step_count) <= 0:
            raise ValueError("epochs, steps, batch_size, rois and learning_rate must be positive")
        if not (0 <= self.first_phase <= 1 and 0 <= self.warm_up < 1 and 0 < self.foreground_share < 1):
            raise ValueError("first_phase, warm_up and foreground_share must be fractions between 0 and 1")
        if any(options.weight <= 0 for options in self.datasets.values()):
            raise ValueError("each weight in datasets must be positive")

    def get_dataset_options(self, directory_name: str) -> DatasetOptions:
        return self.datasets.get(directory_name, DatasetOptions())


def _merge_mappings(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_mappings(base.get(key), value) for key, value in overrides.items()}


def _read_preset(preset: str) -> Any:
    path = find_config_file(f"train_{preset}.yaml") if preset in PRESETS else Path(preset)
    if not path.is_file():
        raise ValueError(f"'{preset}' is neither a file nor a preset ({', '.join(PRESETS)})")
    values = read_yaml(path) or {}
    if not isinstance(values, dict) or "base" not in values:
        return values
    base = values.pop("base")
    if base not in PRESETS:
        raise ValueError(f"{path}: base must be one of {', '.join(PRESETS)}, not {base!r}")
    return _merge_mappings(_read_preset(base), values)


def load_recipe(preset: str) -> Recipe:
    """Load a preset by name, or a YAML file. A file with `base: PRESET` lists only the keys that differ."""
    return build_dataclass(Recipe, _read_preset(preset))
