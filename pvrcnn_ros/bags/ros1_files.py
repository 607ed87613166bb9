"""Reads one ROS 1 .bag file."""

from __future__ import annotations

import io
import struct
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1 import Reader, ReaderError
from rosbags.rosbag1.reader import ChunkInfo

from .decompression import decompress_block
from .records import ROS1, Record, Topic
from .storage import StorageFile

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE_OP = b"\x02"
_CHUNK_OP = b"\x05"
_CONNECTION_OP = b"\x07"
_LENGTH = struct.Struct("<I")

_Entry = tuple[dict[bytes, bytes], bytes]  # header fields and data


def _read_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the length-prefixed blocks from the current position. The last may be truncated."""
    position = file.tell()
    file_size = file.seek(0, io.SEEK_END)
    file.seek(position)
    while len(prefix := file.read(_LENGTH.size)) == _LENGTH.size:
        yield file.read(min(_LENGTH.unpack(prefix)[0], file_size))


def _parse_integer(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _parse_fields(block: bytes) -> dict[bytes, bytes]:
    """Parse length-prefixed `name=value` fields."""
    fields = {}
    end = 0
    while end < len(block):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(block, end)[0]
        name, _, value = block[start:end].partition(b"=")
        fields[name] = value
    return fields


def _read_entries(file: BinaryIO) -> Iterator[_Entry]:
    blocks = _read_blocks(file)
    return zip(map(_parse_fields, blocks), blocks, strict=False)


def _parse_chunk(header: dict[bytes, bytes], data: bytes) -> Iterator[_Entry]:
    content = decompress_block(data, header[b"compression"].decode(), _parse_integer(header[b"size"]))
    yield from _read_entries(io.BytesIO(content))


class Ros1File(StorageFile):
    """rosbags reads the index. Chunks are parsed here: rosbags needs an index, and decompresses without a limit."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._topics: dict[int, Topic] = {}  # by connection id
        self._chunk_infos: list[ChunkInfo] = []
        try:
            self._read_index()
        except (ReaderError, struct.error, AssertionError):
            self.is_complete = False
            self._count_by_scanning()

    def _read_index(self) -> None:
        with Reader(self.path) as reader:
            for connection in reader.connections:
                topic = Topic.from_recorded(connection.topic, connection.msgtype, connection.msgdef.data, ROS1)
                if getattr(connection.ext, "latching", None):
                    topic = topic._replace(is_latched=True)
                self._topics[connection.id] = topic
                self.topic_counts[topic] += connection.msgcount
            self._chunk_infos = list(reader.chunk_infos)
            self._extend_time_range(reader.start_time, reader.end_time)

    def _iterate_records(self, topic_names: Collection[str] | None) -> Iterator[Record]:
        with self.path.open("rb") as file:
            if self.is_complete:
                yield from self._merge_chunks(
                    (info.start_time, self._read_chunk(file, info.pos, topic_names))
                    for info in self._chunk_infos
                    if topic_names is None
                    or any(self._topics[id_].name in topic_names for id_ in info.connection_counts)
                )
                return
            file.seek(len(MAGIC))
            for entry in _read_entries(file):
                if entry[0][b"op"] == _CHUNK_OP:
                    yield from self._skip_if_damaged(self._select_messages(_parse_chunk(*entry), topic_names))
                else:
                    yield from self._select_messages([entry], topic_names)

    def _read_chunk(self, file: BinaryIO, offset: int, topic_names: Collection[str] | None) -> Iterator[Record]:
        file.seek(offset)
        yield from self._select_messages(_parse_chunk(*next(_read_entries(file))), topic_names)

    def _select_messages(self, entries: Iterable[_Entry], topic_names: Collection[str] | None) -> Iterator[Record]:
        for header, data in entries:
            if b"op" not in header:
                raise ValueError("a record header has no `op` field")
            if header[b"op"] == _MESSAGE_OP:
                topic = self._topics[_parse_integer(header[b"conn"])]
                if topic_names is None or topic.name in topic_names:
                    seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                    yield Record(topic, seconds * 10**9 + nanoseconds, data)
            elif header[b"op"] == _CONNECTION_OP:
                fields = _parse_fields(data)
                topic = Topic.from_recorded(
                    header[b"topic"].decode(), fields[b"type"].decode(), fields[b"message_definition"].decode(), ROS1
                )
                self._topics.setdefault(_parse_integer(header[b"conn"]), topic)
