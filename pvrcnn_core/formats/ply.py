"""The vertices of .ply files, read by trimesh."""

from __future__ import annotations

import io
import re
from pathlib import Path

import numpy as np

from ..geometry.point_cloud import PointCloud
from ..utils.limits import check_point_count
from .fields import build_cloud
from .viewpoint import apply_viewpoint

_MAX_HEADER_BYTES = 1 << 16
# PCL writes a face element without properties, on which trimesh fails.
_EMPTY_ELEMENT = re.compile(rb"element \w+ 0\r?\n(?=element|end_header)")
_VIEWPOINT_PROPERTIES = ("view_px", "view_py", "view_pz")  # of PCL's camera element


def read_ply(path: Path) -> PointCloud:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        header, terminator, body_start = file.read(_MAX_HEADER_BYTES).partition(b"end_header")
        declaration = re.search(rb"element\s+vertex\s+(\d+)", header)
        if declaration is None:
            raise ValueError("the PLY header has no 'element vertex' line")
        point_count = int(declaration[1])
        check_point_count(point_count)
        if not point_count:
            return PointCloud(np.zeros((0, 3), np.float32))
        content = io.BytesIO(_EMPTY_ELEMENT.sub(b"", header + terminator) + body_start + file.read())
        try:
            elements = load_ply(content, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]
            vertex = elements["vertex"]
            columns = {name: np.asarray(vertex["data"][name]).squeeze() for name in vertex["properties"]}
        except Exception as error:  # trimesh has no error type of its own
            raise ValueError(f"the PLY data is cut short or damaged ({error!r})") from error
    cloud = build_cloud({name: np.atleast_1d(values) for name, values in columns.items()})
    if len(cloud) != point_count:
        raise ValueError(f"the header declares {point_count} vertices, but the file has {len(cloud)}; it is cut short")
    camera = elements.get("camera", {})
    if camera.get("length") == 1 and set(_VIEWPOINT_PROPERTIES) <= set(camera["properties"]):
        return apply_viewpoint(cloud, [camera["data"][name] for name in _VIEWPOINT_PROPERTIES])
    return cloud
