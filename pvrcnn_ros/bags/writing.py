"""Writes a rosbag2 recording in which each topic has its own message definition."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from mcap import writer as mcap_writer
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys.store import Typestore

from .records import CDR, Record, Topic
from .types import get_humble_typestore

BARE_SUFFIXES = (".mcap", ".db3")
MCAP_LIBRARY = "pvrcnn_ros"
_UNKNOWN_TYPE_HASH = "RIHS01_" + "0" * 64
_NO_DEADLINE = QosTime(0, 0)
_LATCHED_QOS = Qos(
    QosHistory.KEEP_LAST, 100, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL,
    _NO_DEADLINE, _NO_DEADLINE, QosLiveliness.AUTOMATIC, _NO_DEADLINE, False,
)  # fmt: skip


class _McapStorage:
    """A rosbags storage plugin with a schema per topic and chunk checksums. rosbags' own has a schema per type name."""

    def __init__(self, directory: Path, compression: object) -> None:
        self.path = directory / f"{directory.name}.mcap"
        self._file = self.path.open("xb")
        self._writer = mcap_writer.Writer(self._file, compression=mcap_writer.CompressionType.NONE)
        self._writer.start("ros2", MCAP_LIBRARY)
        self._channel_ids: dict[int, int] = {}

    def add_msgtype(self, connection: Connection) -> None:
        """`add_connection` registers the schema."""

    def add_connection(self, connection: Connection, offered_qos_profiles: str) -> None:
        encoding = f"ros2{connection.msgdef.format.name.lower()}"
        schema_id = self._writer.register_schema(connection.msgtype, encoding, connection.msgdef.data.encode())
        metadata = {"offered_qos_profiles": offered_qos_profiles, "topic_type_hash": connection.digest}
        self._channel_ids[connection.id] = self._writer.register_channel(connection.topic, CDR, schema_id, metadata)

    def write(self, connection: Connection, timestamp: int, data: Any) -> None:
        self._writer.add_message(self._channel_ids[connection.id], timestamp, data, timestamp)

    def close(self, version: int, metadata: str) -> None:
        with self._file:
            self._writer.add_metadata("rosbag2", {"serialized_metadata": metadata})
            self._writer.finish()

    def abort(self) -> None:
        self._file.close()


class _Writer(Writer):
    STORAGE_PLUGINS: ClassVar = {**Writer.STORAGE_PLUGINS, StoragePlugin.MCAP: _McapStorage}  # type: ignore[misc]


def _iterate_typestores(topic: Topic) -> Iterator[Typestore]:
    yield topic.get_typestore()
    if not topic.definition:  # recorded before Iron
        yield get_humble_typestore()


def _describe_type(record: Record) -> tuple[str, str]:
    """Return the definition and the hash to store for the topic of `record`.

    A recorded ROS 2 definition is copied verbatim. A standard one is used only if it decodes `record`.
    """
    topic = record.topic
    definition = topic.definition if topic.encoding == CDR else ""
    if definition and topic.type_hash:
        return definition, topic.type_hash
    with suppress(Exception):  # an invalid recorded definition
        for store in _iterate_typestores(topic):
            with suppress(Exception):  # the store lacks the type, or has another version of it
                store.deserialize_cdr(record.to_cdr(), topic.type)
                return definition or store.generate_msgdef(topic.type, ros_version=2)[0], store.hash_rihs01(topic.type)
    return definition, topic.type_hash or _UNKNOWN_TYPE_HASH


def _add_connection(writer: Writer, record: Record) -> Connection:
    topic = record.topic
    definition, type_hash = _describe_type(record)
    if all((known.msgtype, known.digest) != (topic.type, type_hash) for known in writer.connections):
        writer.added_types.discard(topic.type)  # SQLite then stores this version of the type as well
    qos = [_LATCHED_QOS] if topic.is_latched else []
    return writer.add_connection(topic.name, topic.type, msgdef=definition, rihs01=type_hash, offered_qos_profiles=qos)


def check_bag_path(path: Path) -> None:
    """Raise ValueError unless a bag can be written at `path`."""
    if path.suffix.lower() == ".bag":
        raise ValueError(f"{path}: only ROS 2 bags are written; name a directory, or a .mcap or .db3 file")
    if path.suffix.lower() == ".db3" and set("#?%") & set(str(path.absolute())):  # rosbags would parse it as a URI
        raise ValueError(f"{path}: a .db3 cannot be written to a path with #, ? or %; choose MCAP")


@contextmanager
def open_bag_writer(path: Path) -> Iterator[Callable[[Record], None]]:
    """Yield a function that appends a record to a new bag at `path`. All calls must come from the entering thread.

    A `path` that ends in .mcap or .db3 becomes that one file; any other, a directory with MCAP storage.
    """
    check_bag_path(path)
    suffix = path.suffix.lower()
    directory = path.with_name(f"{path.name}.storage") if suffix in BARE_SUFFIXES else path
    plugin = StoragePlugin.SQLITE3 if suffix == ".db3" else StoragePlugin.MCAP
    connections: dict[tuple[str, str], Connection] = {}

    def write_record(record: Record) -> None:
        data = record.to_cdr()
        key = (record.topic.name, record.topic.type)
        if key not in connections:
            connections[key] = _add_connection(writer, record)
        writer.write(connections[key], record.log_time_ns, data)

    try:
        with _Writer(directory, version=8, storage_plugin=plugin) as writer:
            yield write_record
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot write {path.name}: {error}") from error
    if suffix in BARE_SUFFIXES:
        (directory / f"{directory.name}{suffix}").replace(path)
        (directory / "metadata.yaml").unlink()
        directory.rmdir()
