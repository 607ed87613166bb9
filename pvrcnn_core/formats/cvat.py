"""The tracklet_labels.xml of CVAT's "Kitti Raw Format 1.0".

It has the tags of KITTI's raw data with other meanings: `w`, `h` and `l` are a cuboid's extents along its own x, y
and z, and `tx`, `ty` and `tz` are its center.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from ..geometry.labels import LabeledBoxes
from .label_text import make_labels
from .text import parse_numbers

_SIZE_TAGS = ("w", "h", "l")
_CENTER_TAGS = ("tx", "ty", "tz")
_ABSENT_TRUNCATIONS = ("2", "99")  # how CVAT marks the frames in which a track is outside
_PROLOG = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n<!DOCTYPE boost_serialization>\n'
_POSE_DEFAULTS = {"rx": 0, "ry": 0, "state": 2, "occlusion": 0, "occlusion_kf": 0, "truncation": 0}


def _parse_tags(element: ElementTree.Element, tags: Sequence[str], location: str) -> list[float]:
    return [parse_numbers([element.findtext(tag, "")], f"{location}, <{tag}>")[0] for tag in tags]


def read_tracklets(path: Path) -> dict[int, LabeledBoxes]:
    """Return the labels of each frame index that has any."""
    try:
        tracklets = ElementTree.parse(path).find("tracklets")
    except ElementTree.ParseError as error:
        raise ValueError(f"{path} is not valid XML: {error}") from error
    if tracklets is None:
        raise ValueError(f"{path} has no <tracklets> element")
    boxes = defaultdict(list)
    class_names = defaultdict(list)
    for tracklet_number, tracklet in enumerate(tracklets.findall("item"), 1):
        location = f"{path}: tracklet {tracklet_number}"
        *size, first_frame = _parse_tags(tracklet, (*_SIZE_TAGS, "first_frame"), location)
        class_name = tracklet.findtext("objectType", "").strip()
        if not class_name or not all(size):
            raise ValueError(f"{location} needs an <objectType>, and a size that is not zero")
        for frame_index, pose in enumerate(tracklet.findall("poses/item"), int(first_frame)):
            if pose.findtext("truncation", "").strip() not in _ABSENT_TRUNCATIONS:
                *center, yaw = _parse_tags(pose, (*_CENTER_TAGS, "rz"), location)
                boxes[frame_index].append([*center, *map(abs, size), yaw])  # a mirrored cuboid has a negative scale
                class_names[frame_index].append(class_name)
    return {frame_index: make_labels(boxes[frame_index], class_names[frame_index]) for frame_index in boxes}


def _add_children(parent: ElementTree.Element, values: Mapping[str, object]) -> None:
    for tag, value in values.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def format_tracklets(labels_by_frame: Sequence[LabeledBoxes]) -> str:
    """Return the XML, with one tracklet of one pose for each box."""
    root = ElementTree.Element("boost_serialization", signature="serialization::archive", version="9")
    tracklets = ElementTree.SubElement(root, "tracklets", class_id="0", tracking_level="0", version="0")
    _add_children(tracklets, {"count": sum(len(labels.boxes) for labels in labels_by_frame), "item_version": 1})
    for frame_index, labels in enumerate(labels_by_frame):
        for box, class_name in zip(labels.boxes.astype(float).round(5).tolist(), labels.classes, strict=True):
            tracklet = ElementTree.SubElement(tracklets, "item")
            size = dict(zip(_SIZE_TAGS, box[3:6], strict=True))
            _add_children(tracklet, {"objectType": class_name, **size, "first_frame": frame_index})
            poses = ElementTree.SubElement(tracklet, "poses")
            _add_children(poses, {"count": 1, "item_version": 2})
            center = dict(zip(_CENTER_TAGS, box[:3], strict=True))
            _add_children(ElementTree.SubElement(poses, "item"), {**center, "rz": box[6], **_POSE_DEFAULTS})
            _add_children(tracklet, {"finished": 1})
    ElementTree.indent(root)
    return _PROLOG + ElementTree.tostring(root, encoding="unicode") + "\n"
