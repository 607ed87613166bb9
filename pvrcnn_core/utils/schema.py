"""Builds typed, nested dataclasses from the plain values of YAML and JSON."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

T = TypeVar("T")


def make_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """Return an error that names the unknown `name` and the most similar of `known`."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1, cutoff=0)
    return ValueError(f"unknown {kind} '{name}'" + (f"; the nearest is '{nearest[0]}'" if nearest else ""))


def build_dataclass(value_type: type[T], values: Any, key_path: str = "") -> T:
    """Construct `value_type` from the mapping `values`. Errors name the invalid key, prefixed with `key_path`."""
    if not isinstance(values, dict):
        raise ValueError(f"{key_path or value_type.__name__} must be a mapping, not {values!r}")
    hints = typing.get_type_hints(value_type)
    prefix = f"{key_path}." if key_path else ""
    for name in values:
        if name not in hints:
            raise make_unknown_name_error("setting", f"{prefix}{name}", (prefix + known for known in hints))
    try:
        return value_type(**{name: convert_value(hints[name], value, prefix + name) for name, value in values.items()})
    except TypeError as error:
        raise ValueError(f"{key_path or value_type.__name__}: {error}") from error


def convert_value(value_type: Any, value: Any, key_path: str) -> Any:
    """Convert `value` to the annotation `value_type`, or raise a ValueError that names `key_path`."""
    origin = typing.get_origin(value_type)
    args = typing.get_args(value_type)
    if origin in (typing.Union, types.UnionType):
        return None if value is None else convert_value(args[0], value, key_path)
    if isinstance(value_type, type) and dataclasses.is_dataclass(value_type):
        return value if isinstance(value, value_type) else build_dataclass(value_type, value, key_path)
    if origin is Literal:
        if str(value).lower() not in args:
            raise ValueError(f"{key_path} must be one of {', '.join(args)}, not {value!r}")
        return str(value).lower()
    if origin is dict and isinstance(value, dict):
        return {str(key): convert_value(args[1], item, f"{key_path}.{key}") for key, item in value.items()}
    if origin is tuple and isinstance(value, list | tuple):
        item_types = [args[0]] * len(value) if args[-1] is ... else args
        if len(item_types) != len(value):
            raise ValueError(f"{key_path} needs {len(item_types)} values, not {len(value)}")
        return tuple(
            convert_value(*pair, f"{key_path}[{i}]") for i, pair in enumerate(zip(item_types, value, strict=True))
        )
    if value_type in (int, float) and not isinstance(value, bool):
        try:
            number = float(value)  # YAML reads 1e-3 as text
        except (TypeError, ValueError):
            number = math.nan
        if math.isfinite(number) and value_type(number) == number:
            return value_type(number)
    elif value_type in (str, bool) and isinstance(value, value_type):
        return value
    descriptions = {int: "a whole number", float: "a number", str: "text", bool: "true or false", tuple: "a list"}
    raise ValueError(f"{key_path} must be {descriptions.get(origin or value_type, 'a mapping')}, not {value!r}")
