"""Message types through rosbags: Jazzy's, and those that a recording defines."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ..conversions.interfaces import DEFINITIONS, OPTIONAL_DEFINITIONS

_HEADER = "std_msgs/msg/Header"


@functools.cache
def get_jazzy_typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    for package, messages in (DEFINITIONS | OPTIONAL_DEFINITIONS).items():
        for name, fields in messages.items():
            store.register(get_types_from_msg(fields, f"{package}/msg/{name}"))
    return store


@functools.cache
def get_humble_typestore() -> Typestore:
    return get_typestore(Stores.ROS2_HUMBLE)


@functools.cache
def build_typestore(type_name: str, definition: str) -> Typestore:
    """Parse a recorded .msg `definition`. ROS 1's Header is replaced, because conversion to CDR drops its `seq`."""
    store = get_typestore(Stores.EMPTY)
    standard_types = get_jazzy_typestore().fielddefs
    store.register(get_types_from_msg(definition, type_name) | {_HEADER: standard_types[_HEADER]})
    return store


def _get_field_factory(field: Any) -> Callable[[], Any]:
    node_type, detail = field
    if node_type == Nodetype.BASE:
        return {"string": str, "bool": bool, "float32": float, "float64": float}.get(detail[0], int)
    if node_type == Nodetype.NAME:
        return _get_message_factory(detail)
    (element_node_type, element), length = detail
    if element_node_type == Nodetype.BASE and element[0] != "string":
        return functools.partial(np.zeros, length if node_type == Nodetype.ARRAY else 0, element[0])
    return list


@functools.cache
def _get_message_factory(type_name: str) -> Callable[[], Any]:
    store = get_jazzy_typestore()
    message_class = store.types[type_name]
    field_factories = [_get_field_factory(field) for _, field in store.fielddefs[type_name][1]]
    return lambda: message_class(*[make_field() for make_field in field_factories])


def new_message(type_name: str) -> Any:
    """Return a message of `type_name` with default field values."""
    return _get_message_factory(type_name)()
