"""Reads ROS parameter files and arguments. The node and the command line share it, so a file means the same to both."""

from __future__ import annotations

import difflib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pvrcnn_core.settings import NodeSettings, get_definitions
from pvrcnn_core.utils.files import read_yaml
from pvrcnn_core.utils.schema import make_unknown_name_error

NODE_NAME = "pvrcnn"
_ROS_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
_SETTING_NAMES = [definition.name for definition in get_definitions(NodeSettings)]
_SIMILAR_NAME_RATIO = 0.6  # difflib's similarity, from which an unknown name in the node's own section is an error
_MISSPELLING_RATIO = 0.9  # the same for a section that other nodes share

_logger = logging.getLogger("pvrcnn")


class NodeArguments(NamedTuple):
    settings: dict[str, Any]
    ros_parameters: dict[str, Any]  # those that rclpy itself reads, by dotted name
    other_arguments: list[str]


def _is_misspelling(name: str, setting_name: str) -> bool:
    """A longer or shorter name, such as `base_frame_id` or `input_topic`, may well be another node's."""
    if name.startswith(setting_name) or setting_name.startswith(name) or name.endswith(setting_name):
        return False
    is_transposed = sorted(name) == sorted(setting_name) and name[0] == setting_name[0]
    return is_transposed or difflib.SequenceMatcher(None, name, setting_name).ratio() >= _MISSPELLING_RATIO


def _flatten_mapping(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _merge_parameters(merged: NodeArguments, parameters: Mapping[Any, Any], *, is_shared: bool) -> None:
    """Add one section's `parameters` to `merged`. A mapping replaces an earlier one; a dotted name sets one key."""
    ignored_names = []
    for full_name, value in parameters.items():
        name, _, key = str(full_name).partition(".")
        name = name.lower()
        if name in _ROS_PARAMETERS:
            merged.ros_parameters.update(_flatten_mapping({full_name: value}))
        elif name in _SETTING_NAMES and key:
            earlier = merged.settings.get(name)
            merged.settings[name] = (earlier if isinstance(earlier, dict) else {}) | {key: value}
        elif name in _SETTING_NAMES:
            merged.settings[name] = value
        elif any(_is_misspelling(name, each) for each in _SETTING_NAMES) or (
            not is_shared and difflib.get_close_matches(name, _SETTING_NAMES, cutoff=_SIMILAR_NAME_RATIO)
        ):
            raise make_unknown_name_error("parameter", full_name, _SETTING_NAMES)
        else:
            ignored_names.append(str(full_name))
    if ignored_names:
        _logger.warning("Ignoring parameters that are not settings of this node: %s", ", ".join(ignored_names))


def _list_sections(tree: Any, pattern: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each `ros__parameters` value with its node name pattern, which nested keys spell."""
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key == "ros__parameters":
            yield pattern, value
        else:
            yield from _list_sections(value, f"{pattern}/{str(key).strip('/')}")


def _read_sections(path: Path) -> list[tuple[str, dict[Any, Any]]]:
    """Return the sections in order of precedence: those with a literal node name come last."""
    sections = list(_list_sections(read_yaml(path)))
    if not sections or not all(isinstance(values, dict | None) for _, values in sections):
        raise ValueError(f"{path} has no 'ros__parameters' mapping for the node '{NODE_NAME}'")
    sections.sort(key=lambda section: (not section[0].endswith("*"), section[0].replace("/*", "").count("/")))
    return [(pattern, values or {}) for pattern, values in sections]


def _matches_node(pattern: str, node_name: str) -> bool:
    """`*` is one token and `**` any number. Unlike in rcl, a pattern without a namespace matches in every namespace."""
    tokens = pattern.strip("/").split("/")
    if len(tokens) == 1:
        tokens.insert(0, "**")
    wildcards = {"**": "(/[^/]+)*", "*": "/[^/]+"}
    return (
        re.fullmatch("".join(wildcards.get(token, f"/{re.escape(token)}") for token in tokens), node_name) is not None
    )


def _merge_file(merged: NodeArguments, path: Path, node_name: str) -> None:
    sections = [(pattern, values) for pattern, values in _read_sections(path) if _matches_node(pattern, node_name)]
    if not sections:
        _logger.warning("%s has no section for the node '%s'", path, node_name)
    for pattern, values in sections:
        _merge_parameters(merged, values, is_shared=pattern.endswith("*"))


def _infer_node_name(path: Path) -> str:
    """Return the full name of the one detector node that the file at `path` configures."""
    sections = _read_sections(path)
    patterns = [
        pattern
        for pattern, values in sections
        if pattern.endswith(f"/{NODE_NAME}")
        or ((pattern.endswith("*") or len(sections) == 1) and not set(_SETTING_NAMES).isdisjoint(values))
    ]
    if not patterns and not any(pattern.endswith("*") for pattern, _ in sections):
        raise ValueError(f"{path} has no 'ros__parameters' mapping for the node '{NODE_NAME}'")
    node_names = [re.sub(r"\*+$", NODE_NAME, pattern) for pattern in patterns]
    for node_name in reversed(node_names):
        if all(_matches_node(pattern, node_name) for pattern in patterns):
            return node_name
    if patterns:
        raise ValueError(f"{path} configures several nodes ({', '.join(patterns)}); give a file with one")
    return f"/{NODE_NAME}"


def read_parameter_file(path: Path) -> dict[str, Any]:
    """Return the settings that the file gives to its detector node, whatever that node's namespace."""
    merged = NodeArguments({}, {}, [])
    _merge_file(merged, path, _infer_node_name(path))
    return merged.settings


def _find_remapping(arguments: Sequence[str], special_names: str, default: str) -> str:
    """As in rcl, the first rule wins."""
    rules = (re.fullmatch(rf"(?:{NODE_NAME}:)?(?:{special_names}):=(.*)", argument) for argument in arguments)
    return next((rule[1] for rule in rules if rule), default)


def parse_node_arguments(arguments: Sequence[str]) -> NodeArguments:
    """Separate `--params-file` and `-p` from a node's other `arguments`. A later value replaces an earlier one."""
    name = _find_remapping(arguments, "__node|__name", NODE_NAME)
    node_name = f"{_find_remapping(arguments, '__ns', '').rstrip('/')}/{name}"
    merged = NodeArguments({}, {}, [])
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--params-file":
            _merge_file(merged, Path(next(remaining, "")).expanduser(), node_name)
        elif argument in ("-p", "--param"):
            rule = next(remaining, "")
            target, separator, text = rule.partition(":=")
            target_node, _, parameter_name = target.rpartition(":")
            try:
                value = yaml.safe_load(text)
            except yaml.YAMLError:
                separator = ""
            if not separator:
                raise ValueError(f"{argument} needs name:=value with a YAML value, not '{rule}'")
            if not target_node or _matches_node(target_node, node_name):
                _merge_parameters(merged, {parameter_name: value}, is_shared=not target_node)
        else:
            merged.other_arguments.append(argument)
    return merged
