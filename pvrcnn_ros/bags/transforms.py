"""Selects the TF topics that apply to a cloud topic, and collects a recording's static transforms."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ..conversions.clouds import CLOUD_TYPES
from ..conversions.transforms import TF_TYPE
from .discovery import find_sibling_splits
from .reading import Bag, normalize_topic_name
from .records import Record

_MAX_SPLIT_GAP_NS = 10 * 10**9  # between consecutive files of one split recording
_CACHED_SPLIT_COUNT = 4096


class RecordedTransforms(NamedTuple):
    topic_names: Collection[str] = ()
    static_records: Collection[Record] = ()  # applied before the first cloud, in this order


class _SplitSummary(NamedTuple):
    start_time_ns: float
    end_time_ns: float
    static_records: list[Record]


def is_static_topic(name: str) -> bool:
    return name.endswith("_static")


def _get_namespace(tf_topic: str) -> str:
    """Return "" for /tf, and /robot for /robot/tf, /robot/tf_static and /robot_tf."""
    return re.sub(r"([/_]tf)?(_static)?$", "", tf_topic, count=1)


def _find_enclosing_namespaces(topic: str, namespaces: Iterable[str]) -> list[str]:
    """Return the namespaces that contain `topic`, innermost first."""
    return sorted((name for name in namespaces if topic.startswith(name + "/")), key=len, reverse=True)


def select_tf_topics(
    tf_topics: Collection[str], cloud_topics: Collection[str], topic: str, requested_namespace: str | None = None
) -> list[str]:
    """Return the TF topics for `topic`: those of its innermost namespace, and never those of another robot.

    A namespace is another robot's if it is the innermost one of another cloud topic.
    """
    namespaces = {_get_namespace(name) for name in tf_topics}
    if requested_namespace is not None:
        candidates = [normalize_topic_name(requested_namespace).rstrip("/")]
        if candidates[0] not in namespaces:
            raise ValueError(f"no TF topic is in namespace '{requested_namespace}'; there are: {', '.join(tf_topics)}")
    else:
        occupied = {name for cloud in cloud_topics for name in _find_enclosing_namespaces(cloud, namespaces)[:1]}
        enclosing = _find_enclosing_namespaces(topic, namespaces)
        candidates = enclosing[:1] + [name for name in enclosing[1:] if name not in occupied]
        if not enclosing:
            candidates = sorted(namespaces - occupied)
            if len(candidates) > 1:
                raise ValueError(
                    f"{topic} is in none of the TF namespaces; choose with --tf-namespace: {', '.join(candidates)}"
                )
    selected = []
    for is_static in (False, True):  # an enclosing namespace supplies the kind that the innermost one lacks
        by_namespace = {_get_namespace(name): name for name in tf_topics if is_static_topic(name) == is_static}
        selected += [by_namespace[name] for name in candidates if name in by_namespace][:1]
    return selected


def _read_static_records(bag: Bag) -> list[Record]:
    names = [name for name in bag.get_topic_names(TF_TYPE) if is_static_topic(name)]
    records: dict[tuple[str, bytes], Record] = {}
    for record in bag.read_records(names) if names else ():
        records.setdefault((record.topic.name, bytes(record.data)), record)
    return list(records.values())


@functools.lru_cache(_CACHED_SPLIT_COUNT)
def _summarize_split(path: Path, modification_time_ns: int) -> _SplitSummary | None:
    """`modification_time_ns` is only a cache key."""
    try:
        bag = Bag(path)
    except ValueError:
        return None
    return _SplitSummary(bag.start_time_ns, bag.end_time_ns, _read_static_records(bag))


def _read_sibling_static_records(bag: Bag) -> list[Record]:
    """Return the static records of the other parts of a split recording, nearest first, earlier before later.

    Files belong to one recording if their names match and their log times are contiguous.
    """
    siblings = find_sibling_splits(bag.path)
    index = siblings.index(bag.path) if bag.path in siblings else len(siblings)
    records = []
    for paths, is_earlier in ((reversed(siblings[:index]), True), (siblings[index + 1 :], False)):
        boundary_ns = bag.start_time_ns if is_earlier else bag.end_time_ns
        for path in paths:
            split = _summarize_split(path.resolve(), path.stat().st_mtime_ns)
            if split is None:
                break
            near_ns, far_ns = split[1::-1] if is_earlier else split[:2]
            if not abs(near_ns - boundary_ns) <= _MAX_SPLIT_GAP_NS:
                break
            records += split.static_records[::-1] if is_earlier else split.static_records
            boundary_ns = far_ns
    return records


def find_transforms(bag: Bag, topic: str, requested_namespace: str | None = None) -> RecordedTransforms:
    """Return the transforms for the messages of `topic`.

    A static transform applies to the whole recording: its first value holds from the start, until another is recorded.
    """
    static_records = _read_static_records(bag) + _read_sibling_static_records(bag)
    tf_topics = sorted({*bag.get_topic_names(TF_TYPE), *(record.topic.name for record in static_records)})
    names = select_tf_topics(tf_topics, bag.get_topic_names(*CLOUD_TYPES), topic, requested_namespace)
    return RecordedTransforms(names, [record for record in reversed(static_records) if record.topic.name in names])
