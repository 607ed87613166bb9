"""Reads one MCAP file, with ROS 2's or ROS 1's encoding."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, ChunkIndex, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader

from .decompression import decompress_block
from .records import Record, Topic
from .storage import StorageFile

MAGIC = b"\x89MCAP0\r\n"
_FOOTER = struct.Struct("<QQI8s")  # summary start, summary offset start, summary CRC, magic
_BYTES_FROM_SUMMARY_CRC = 12  # to the end of the file; the CRC covers the summary up to there
_RECORD_PREFIX = struct.Struct("<BQ")  # opcode, length
_MESSAGE_FIELDS = struct.Struct("<H4xQ8x")  # channel id, log time
_MESSAGE_OPCODE = int(Opcode.MESSAGE)
_DEFINITION_CLASSES: dict[int, type[Schema | Channel]] = {Opcode.SCHEMA: Schema, Opcode.CHANNEL: Channel}
_ROS_SCHEMA_ENCODINGS = ("ros1msg", "ros2msg", "ros2idl")


def _make_topic(schema: Schema | None, channel: Channel) -> Topic:
    has_definition = schema is not None and schema.encoding in _ROS_SCHEMA_ENCODINGS
    return Topic.from_recorded(
        channel.topic,
        schema.name if schema else "unknown/Unknown",
        schema.data.decode(errors="replace") if schema and has_definition else "",
        channel.message_encoding,
        channel.metadata.get("offered_qos_profiles", ""),
        channel.metadata.get("topic_type_hash", ""),
    )


class McapFile(StorageFile):
    """A file without a valid summary, as a power loss leaves it, is read sequentially."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schemas: dict[int, Schema] = {}
        self._topics: dict[int, Topic] = {}  # by channel id
        self._chunk_indexes: list[ChunkIndex] = []
        with path.open("rb") as file:
            self._file_size = file.seek(0, io.SEEK_END)
            file.seek(max(0, self._file_size - _FOOTER.size))
            footer = file.read()
            self.is_complete = len(footer) == _FOOTER.size and footer.endswith(MAGIC)
            try:
                if self.is_complete:
                    self._read_summary(file, footer)
            except Exception as error:  # the library raises any exception type on invalid bytes
                self.add_read_error(error)
        if not self._chunk_indexes:
            self._count_by_scanning()

    def _read_summary(self, file: BinaryIO, footer: bytes) -> None:
        summary_start, _, summary_crc, _ = _FOOTER.unpack(footer)
        if summary_start and summary_crc:
            file.seek(summary_start)
            if zlib.crc32(file.read()[:-_BYTES_FROM_SUMMARY_CRC]) != summary_crc:
                raise ValueError("the summary has a wrong checksum")
        file.seek(0)
        reader = SeekingReader(file, record_size_limit=self._file_size)
        self.writer_name = reader.get_header().library
        summary = reader.get_summary()
        if not (summary and summary.statistics and summary.chunk_indexes and summary.channels):
            return
        self._schemas = dict(summary.schemas)
        for channel_id, channel in summary.channels.items():
            self._topics[channel_id] = _make_topic(self._schemas.get(channel.schema_id), channel)
            self.topic_counts[self._topics[channel_id]] += summary.statistics.channel_message_counts.get(channel_id, 0)
        self._extend_time_range(summary.statistics.message_start_time, summary.statistics.message_end_time)
        self._chunk_indexes = summary.chunk_indexes

    def _iterate_records(self, topic_names: Collection[str] | None) -> Iterator[Record]:
        with self.path.open("rb") as file:
            if self._chunk_indexes:
                yield from self._merge_chunks(
                    (index.message_start_time, self._read_chunk(file, index, topic_names))
                    for index in self._chunk_indexes
                    if self._may_contain(index, topic_names)
                )
                return
            reader = StreamReader(file, emit_chunks=True, validate_crcs=True, record_size_limit=self._file_size)
            for item in reader.records:
                if isinstance(item, Message):
                    if topic := self._select_topic(item.channel_id, topic_names):
                        yield Record(topic, item.log_time, item.data)
                elif not isinstance(item, Chunk):
                    self._register_definition(item)
                elif self.is_complete or file.tell() < self._file_size:
                    yield from self._skip_if_damaged(self._parse_chunk(item, topic_names))
                else:  # the last chunk of a truncated file: an error is not reported a second time
                    yield from self._parse_chunk(item, topic_names)

    def _may_contain(self, index: ChunkIndex, topic_names: Collection[str] | None) -> bool:
        if topic_names is None or not index.message_index_offsets:
            return True
        return any(self._topics[channel_id].name in topic_names for channel_id in index.message_index_offsets)

    def _read_chunk(self, file: BinaryIO, index: ChunkIndex, topic_names: Collection[str] | None) -> Iterator[Record]:
        file.seek(index.chunk_start_offset)
        chunk = next(StreamReader(file, skip_magic=True, emit_chunks=True, record_size_limit=self._file_size).records)
        if not isinstance(chunk, Chunk):
            raise ValueError(f"no chunk starts at the indexed offset {index.chunk_start_offset}")
        yield from self._parse_chunk(chunk, topic_names)

    def _parse_chunk(self, chunk: Chunk, topic_names: Collection[str] | None) -> Iterator[Record]:
        """The library's own chunk parser has no limit on the decompressed size or on the record count."""
        content = decompress_block(chunk.data, chunk.compression, chunk.uncompressed_size)
        is_checksum_wrong = chunk.uncompressed_crc != 0 and chunk.uncompressed_crc != zlib.crc32(content)
        if is_checksum_wrong or len(content) != chunk.uncompressed_size:
            raise ValueError(f"the chunk at log time {chunk.message_start_time} has a wrong checksum or size")
        end = 0
        while end < len(content):
            opcode, length = _RECORD_PREFIX.unpack_from(content, end)
            start = end + _RECORD_PREFIX.size
            end = start + length
            if not opcode or end > len(content):
                raise ValueError(f"the chunk at log time {chunk.message_start_time} has an invalid record")
            if opcode == _MESSAGE_OPCODE:
                channel_id, log_time_ns = _MESSAGE_FIELDS.unpack_from(content, start)
                if topic := self._select_topic(channel_id, topic_names):
                    yield Record(topic, log_time_ns, content[start + _MESSAGE_FIELDS.size : end])
            elif opcode in _DEFINITION_CLASSES:
                stream = ReadDataStream(io.BytesIO(content[start:end]))
                self._register_definition(_DEFINITION_CLASSES[opcode].read(stream))

    def _select_topic(self, channel_id: int, topic_names: Collection[str] | None) -> Topic | None:
        if (topic := self._topics.get(channel_id)) is None:
            raise ValueError(f"a message is on the undefined channel {channel_id}")
        return topic if topic_names is None or topic.name in topic_names else None

    def _register_definition(self, item: McapRecord) -> None:
        if isinstance(item, Schema):
            self._schemas[item.id] = item
        elif isinstance(item, Channel) and item.id not in self._topics:
            self._topics[item.id] = _make_topic(self._schemas.get(item.schema_id), item)
