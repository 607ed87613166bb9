"""Every setting, defined once for Python, the command line, ROS parameters and the manual."""

from __future__ import annotations

import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, TypeVar

from .utils.schema import build_dataclass

S = TypeVar("S", bound="Settings")


class Definition(NamedTuple):
    name: str
    kind: Any
    default: Any
    description: str
    limits: tuple[float, float] | None
    live: bool  # whether a running node accepts a change


def _define_setting(
    default: Any, description: str, limits: tuple[float, float] | None = None, live: bool = False
) -> Any:
    metadata = {"description": description, "limits": limits, "live": live}
    return field(default_factory=lambda: dict(default) if isinstance(default, dict) else default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """What `Detector` takes. None, written `auto`, leaves a value to the weights or to the cloud."""

    weights: str = _define_setting(
        "bundled",
        "`bundled`, `open` (ours, for commercial use), `kitti` (downloaded), or a .safetensors or PV-RCNN .pth file",
    )
    config: str = _define_setting("", "An OpenPCDet model YAML; empty means the one beside the checkpoint")
    device: str = _define_setting("auto", "`auto`, `cpu`, `cuda` or `cuda:N`")
    threads: int = _define_setting(4, "CPU threads, or as many as there are cores if that is fewer", (1, 256))
    precision: Literal["auto", "float32", "float16", "int16"] = _define_setting(
        "auto",
        "`auto` is `float16` on a GPU, `int16` on a CPU with AVX2, and `float32` on other CPUs or with `upstream`",
    )
    sparse_backend: Literal["native", "spconv"] = _define_setting("native", "`native` or `spconv` sparse convolution")
    upstream: bool = _define_setting(
        False, "Run the weights as upstream does: its range and voxel cap, no preprocessing"
    )
    keypoints: int | None = _define_setting(None, "Scene keypoints; `auto` is the weights' own count", (16, 16384))
    second_stage: bool = _define_setting(True, "Refine the proposals; without it they are the result")

    score_threshold: float | None = _define_setting(
        None, "Minimum score; `auto` is the weights' own", (0, 1), live=True
    )
    class_thresholds: dict[str, float] = _define_setting(
        {}, "Minimum score by class, as `Car=0.5,Cyclist=0.6`", (0, 1), True
    )
    classes: tuple[str, ...] = _define_setting((), "Report only these classes; empty means all", live=True)
    class_names: dict[str, str] = _define_setting({}, "Rename classes in the output, as `Pedestrian=person`")

    sensor_height: float | None = _define_setting(None, "Height of the sensor above the ground, in meters", (-5, 50))
    sensor_tilt: tuple[float, float] | None = _define_setting(
        None, "The sensor's roll and pitch, in degrees", (-180, 180)
    )
    intensity_scale: float | None = _define_setting(None, "The intensity of full reflectance; 0 ignores it", (0, 1e9))
    body_box: tuple[float, ...] = _define_setting(
        (), "Drop points in this box of the sensor's frame: minimum x, y, z, then maximum x, y, z", (-100, 100)
    )

    def __post_init__(self) -> None:
        for name, _, _, _, limits, _ in get_definitions(type(self)):
            value = getattr(self, name)
            numbers = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
            if limits and value is not None and not all(limits[0] <= number <= limits[1] for number in numbers):
                raise ValueError(f"{name} must lie between {limits[0]:g} and {limits[1]:g}, not {value}")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device.lower()):
            raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not '{self.device}'")
        box = self.body_box
        if box and not (len(box) == 6 and all(low < high for low, high in zip(box[:3], box[3:], strict=True))):
            raise ValueError("body_box needs six numbers: minimum x, y, z, then a greater maximum x, y, z")

    @classmethod
    def from_mapping(cls: type[S], values: Mapping[str, Any]) -> S:
        """Build settings from Python values, or from their text form on a command line or in a parameter file."""
        kinds = {definition.name: definition.kind for definition in get_definitions(cls)}
        return build_dataclass(
            cls, {name: _parse_value(kinds.get(name), value, name) for name, value in values.items()}
        )

    def get_values(self, kind: type[Settings]) -> dict[str, Any]:
        """Return the values of the settings that the base class `kind` defines."""
        return {definition.name: getattr(self, definition.name) for definition in get_definitions(kind)}


@dataclass(frozen=True)
class StreamSettings(Settings):
    """For clouds in order of time: the node and bags."""

    input_topics: tuple[str, ...] = _define_setting(
        (), "Cloud topics to merge, the fastest first; empty means one topic"
    )
    deskew: bool = _define_setting(True, "Correct for the robot's motion during a scan, given point times and odometry")
    sweep_count: int = _define_setting(1, "Recent clouds to accumulate through odometry", (1, 20))
    target_frame: str = _define_setting("", "Frame of the output; empty means the cloud's own")
    base_frame: str = _define_setting(
        "base_link", "The robot's upright frame; used for leveling if TF links it to the cloud"
    )
    odom_frame: str = _define_setting("odom", "The continuous world frame that tracking runs in")
    transform_timeout: float = _define_setting(0.5, "Seconds that a cloud waits for a late transform", (0, 5))
    tracking: bool = _define_setting(False, "Track objects, for stable ids and velocities")
    intensity_field: str = _define_setting("auto", "The cloud's intensity field; `auto` tries the usual names")


@dataclass(frozen=True)
class NodeSettings(StreamSettings):
    autostart: bool = _define_setting(True, "Configure and activate without a lifecycle manager")
    reliability: Literal["auto", "reliable", "best_effort"] = _define_setting(
        "auto", "`reliable` or `best_effort`; `auto` is reliable if every publisher is"
    )
    source_timeout: float = _define_setting(
        3.0, "Seconds without a cloud before /diagnostics reports the cause", (0.1, 3600)
    )


_DEFINITIONS: dict[type, tuple[Definition, ...]] = {}


def get_definitions(kind: type[Settings]) -> tuple[Definition, ...]:
    if kind not in _DEFINITIONS:
        hints = typing.get_type_hints(kind)
        _DEFINITIONS[kind] = tuple(
            Definition(each.name, hints[each.name], each.default_factory(), **each.metadata)
            for each in typing.cast(Any, fields(kind))
        )
    return _DEFINITIONS[kind]


def to_parameter_value(value: Any) -> Any:
    """Convert `value` for a ROS parameter, which cannot hold None, a mapping or an empty list."""
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, tuple):
        return list(value) or ""
    return "auto" if value is None else value


def _parse_value(kind: Any, value: Any, name: str) -> Any:
    options = typing.get_args(kind)
    if type(None) in options:
        return None if value is None or str(value).lower() == "auto" else _parse_value(options[0], value, name)
    origin = typing.get_origin(kind)
    if value is None and (origin or kind) in (tuple, dict, str):  # rcl parses `[]` as None, and YAML an empty value
        return (origin or kind)()
    if origin in (tuple, dict) and isinstance(value, str):
        value = [part.strip(" '\"") for part in value.strip("[] ").split(",") if part.strip()]
    if origin is dict and isinstance(value, list | tuple):
        pairs = [[side.strip() for side in str(part).split("=")] for part in value]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"{name} must be written as Class=value,Class=value, not {value!r}")
        return dict(pairs)
    if kind is bool and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    return value
