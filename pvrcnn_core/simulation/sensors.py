"""Scan patterns of real LiDARs, and random sensors that vary them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from ..utils.types import Array

_MID360_ELEVATIONS = (-7.0, 52.0)
_MID360_RAY_COUNT = 20_000  # in 0.1 s
_MID360_LASER_COUNT = 4


@dataclass(frozen=True)
class ScanPattern:
    elevations: Array | None  # degrees, one per beam; None for the MID-360's non-repeating pattern
    column_counts: tuple[int, ...]  # per revolution, at each frame rate; for the MID-360, accumulated frames
    frequency: float  # relative, among random sensors


def _join_beams(*runs: tuple[float, float, int]) -> Array:
    return np.concatenate([np.linspace(*run) for run in runs])


SCAN_PATTERNS = {
    "vlp16": ScanPattern(np.linspace(-15, 15, 16), (900, 1800, 1800, 1800), 4),
    "hdl32": ScanPattern(np.linspace(-30.67, 10.67, 32), (1085, 1085, 2170), 3),
    "vlp32c": ScanPattern(_join_beams((-25, -11.3, 3), (-8.8, -4.7, 5), (-4, 1.67, 18), (2.3, 15, 6)), (1800,), 1.5),
    "hdl64": ScanPattern(_join_beams((-24.8, -8.8, 32), (-8.3, 2, 32)), (2000,), 1.5),
    "ouster_os1_32": ScanPattern(np.linspace(-22.5, 22.5, 32), (512, 1024, 2048), 1),
    "ouster_os1_64": ScanPattern(np.linspace(-22.5, 22.5, 64), (512, 1024, 1024, 2048), 1.5),
    "ouster_os1_128": ScanPattern(np.linspace(-22.5, 22.5, 128), (1024, 2048), 0.5),
    "ouster_os0_64": ScanPattern(np.linspace(-45, 45, 64), (512, 1024), 0.7),
    "ouster_os0_128": ScanPattern(np.linspace(-45, 45, 128), (1024,), 0.5),
    "hesai_xt32": ScanPattern(np.linspace(-16, 15, 32), (1000, 2000), 0.8),
    "hesai_pandar64": ScanPattern(_join_beams((-25, -19, 2), (-14, -7, 8), (-6, 2, 49), (3, 15, 5)), (1800,), 0.7),
    "mid360": ScanPattern(None, (1, 1, 1, 2, 4), 2.5),
}  # fmt: skip


@dataclass(frozen=True)
class Sensor:
    pattern: str = "vlp16"
    column_count: int = 1800
    height: float = 1.0  # meters above the ground
    roll: float = 0.0  # degrees
    pitch: float = 0.0
    range_noise: float = 0.015  # standard deviation, meters
    beam_error: float = 0.0  # standard deviation of each beam's elevation, degrees
    sensitivity: float = 300.0  # the range at which a white surface at normal incidence returns half of the pulses
    dropout: float = 0.0  # fraction of all returns
    mixed_returns: float = 0.0  # fraction of the returns at an edge that lie between both surfaces
    min_range: float = 0.3

    @property
    def ray_count(self) -> int:
        elevations = SCAN_PATTERNS[self.pattern].elevations
        return self.column_count * (_MID360_RAY_COUNT if elevations is None else len(elevations))

    def make_directions(self, rng: Generator, azimuth: float = 0.0, fraction: float = 1.0) -> Array:
        """Return (R, 3) unit vectors, beam by beam, for `fraction` of a revolution centered on `azimuth`."""
        elevations = SCAN_PATTERNS[self.pattern].elevations
        if elevations is None:
            elevation, turns = _make_rosette(round(self.ray_count * fraction), fraction, rng)
        else:
            elevation = (elevations + rng.normal(0, self.beam_error, len(elevations)))[:, None]
            phases = rng.random((len(elevations), 1)) * (self.beam_error > 0)
            turns = (np.arange(round(self.column_count * fraction)) + phases) / self.column_count
        elevation = np.radians(elevation, dtype=np.float32)
        angle = ((turns - fraction / 2) * 2 * math.pi + azimuth).astype(np.float32)
        planar = np.cos(elevation)
        axes = np.broadcast_arrays(planar * np.cos(angle), planar * np.sin(angle), np.sin(elevation))
        rotation = Rotation.from_euler("xy", (self.roll, self.pitch), degrees=True).as_matrix().astype(np.float32)
        return np.stack(axes, 2).reshape(-1, 3) @ rotation.T


def _make_rosette(ray_count: int, fraction: float, rng: Generator) -> tuple[Array, Array]:
    """Approximate the MID-360: stacked lasers spin quickly while their elevation oscillates at an unrelated rate."""
    time = np.linspace(0, 1, ray_count // _MID360_LASER_COUNT, endpoint=False)
    revolutions = rng.uniform(15, 20) * ray_count / (_MID360_RAY_COUNT * fraction) * time
    oscillation = np.sin(2 * math.pi * (revolutions * rng.uniform(0.05, 1.7) + rng.random()))
    lowest, highest = _MID360_ELEVATIONS
    offsets = np.linspace(0, rng.uniform(3, 8), _MID360_LASER_COUNT)[:, None]
    elevation = lowest + offsets + (highest - lowest - offsets[-1]) * (1 + oscillation) / 2
    return elevation, (revolutions % 1 * fraction)[None]


def draw_sensor(rng: Generator, height: float) -> Sensor:
    """Return a random sensor at `height`, tilted as robots and masts carry them."""
    names = list(SCAN_PATTERNS)
    frequencies = np.array([pattern.frequency for pattern in SCAN_PATTERNS.values()])
    if height > 1.4:  # the MID-360 is rare on roofs
        frequencies[names.index("mid360")] /= 4
    name = names[rng.choice(len(names), p=frequencies / frequencies.sum())]
    is_mid360 = name == "mid360"
    is_tilted = height > 2.6 or rng.random() < (0.35 if is_mid360 else 0.1)
    is_inverted = is_mid360 and height > 0.6 and rng.random() < 0.35
    return Sensor(
        pattern=name,
        column_count=int(rng.choice(SCAN_PATTERNS[name].column_counts)),
        height=height,
        roll=rng.normal(180 if is_inverted else 0, 1),
        pitch=rng.uniform(3, 25) if is_tilted else rng.normal(0, 1),
        range_noise=rng.uniform(0.004, 0.03),
        beam_error=rng.uniform(0.01, 0.1),
        sensitivity=math.exp(rng.uniform(math.log(140), math.log(600))),
        dropout=0.3 * rng.random() ** 4,
        mixed_returns=0.7 * rng.random() ** (1 if is_mid360 else 3),
        min_range=rng.uniform(0.1, 0.3 if is_mid360 else 0.7),
    )
