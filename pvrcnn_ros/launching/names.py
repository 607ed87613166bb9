"""Namespace and topic resolution for the launch files."""

from __future__ import annotations

import posixpath


def resolve_namespace(pushed_namespace: str, namespace: str) -> str:
    """Return the absolute namespace of a node with `namespace` in a group that pushed `pushed_namespace`.

    Nav2's convention is to push a namespace and also pass it as an argument, so an overlap counts once.
    """
    pushed_parts = [] if namespace.startswith("/") else [part for part in pushed_namespace.split("/") if part]
    parts = [part for part in namespace.split("/") if part]
    overlap = max((size for size in range(1, len(parts) + 1) if pushed_parts[-size:] == parts[:size]), default=0)
    return "/" + "/".join(pushed_parts + parts[overlap:])


def get_tf_remappings(tf_namespace: str) -> list[tuple[str, str]]:
    """Remap the TF topics into `tf_namespace`. If that is empty, they are in the node's own namespace, as in Nav2."""
    return [(f"/{topic}", posixpath.join(tf_namespace, topic)) for topic in ("tf", "tf_static")]
