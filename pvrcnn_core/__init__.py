"""PV-RCNN on arrays: points in, boxes out. Nothing here imports ROS."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .detector import Detector
    from .geometry.detections import Detections
    from .geometry.ground import Ground
    from .geometry.point_cloud import PointCloud

__all__ = ["Detections", "Detector", "Ground", "PointCloud"]
_MODULES = {
    "Detections": ".geometry.detections",
    "Detector": ".detector",
    "Ground": ".geometry.ground",
    "PointCloud": ".geometry.point_cloud",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, because `Detector` loads torch and Numba."""
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
