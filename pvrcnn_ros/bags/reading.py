"""A recording in any storage format, as one stream of records."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import zstandard

from pvrcnn_core.utils.files import NO_SPACE_ERRORS
from pvrcnn_core.utils.schema import make_unknown_name_error

from ..conversions.clouds import CLOUD_TYPE, CLOUD_TYPES
from ..conversions.detections import DETECTIONS_TYPE
from .decompression import ZSTD_MAGIC, decompress_file, decompress_message
from .discovery import get_storage_class, list_storage_files, read_magic
from .records import CDR, DETECTIONS_TOPIC, Record, Topic
from .storage import StorageFile


def normalize_topic_name(name: str) -> str:
    return "/" + name.strip().strip("/")


class Bag:
    """Gives what can be read of a damaged recording, and lists the rest in `read_errors`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topic_counts = Counter[Topic]()
        self._storages: dict[Path, StorageFile] = {}
        files, self._open_errors = list_storage_files(path)
        for file in files:
            try:
                self._storages[file] = self._open_storage(file)
            except Exception as error:  # each storage library has its own exception types
                if isinstance(error, OSError) and error.errno in NO_SPACE_ERRORS:
                    message = f"{error.strerror}: {file} is decompressed into TMPDIR, {tempfile.gettempdir()}"
                    raise OSError(error.errno, message) from error
                self._open_errors.append(f"cannot read {file}: {error}")
            else:
                self.topic_counts.update(self._storages[file].topic_counts)
        if not self._storages or (self.read_errors and not self.topic_counts):
            raise ValueError("; ".join(self.read_errors) or f"{path} holds no recording")
        self.writer_name = next(iter(self._storages.values())).writer_name
        self.start_time_ns = min(storage.start_time_ns for storage in self._storages.values())
        self.end_time_ns = max(storage.end_time_ns for storage in self._storages.values())

    def _decompress_storage(self, file: Path) -> Path:
        """Return a temporary copy that lasts as long as this object."""
        directory = tempfile.mkdtemp(prefix="pvrcnn-")
        remove_directory = weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        try:
            decompress_file(file, Path(directory, file.name))
        except BaseException:
            remove_directory()
            raise
        return Path(directory, file.name)

    def _open_storage(self, file: Path) -> StorageFile:
        if read_magic(file).startswith(ZSTD_MAGIC):
            file = self._decompress_storage(file)
        storage_class = get_storage_class(file)
        if storage_class is None:
            raise ValueError("it is not an MCAP, SQLite or ROS 1 bag file")
        return storage_class(file)

    @property
    def read_errors(self) -> list[str]:
        """Damage in a chunk or a message appears here only once its records have been read."""
        errors = list(self._open_errors)
        for file, storage in self._storages.items():
            if not storage.is_complete:
                errors.append(f"{file} is truncated")
            errors += [f"{file} is damaged: {error}" for error in storage.read_errors]
        return errors

    def get_topic_names(self, *type_names: str) -> list[str]:
        """Return the topics of these types that have messages."""
        topics = [topic for topic, count in self.topic_counts.items() if count and topic.is_ros_encoded]
        return sorted({topic.name for topic in topics if topic.type in type_names})

    def count_messages(self, *topic_names: str) -> int:
        return sum(count for topic, count in self.topic_counts.items() if topic.name in topic_names)

    def select_topic(
        self, type_names: Collection[str], requested: str | None, option: str, excluded: Collection[str | None] = ()
    ) -> str:
        """Return the `requested` topic, or else the only one of `type_names`. Errors name the command-line `option`."""
        type_name = next(iter(type_names))
        names = [name for name in self.get_topic_names(*type_names) if name not in excluded]
        if not names:
            topics = ", ".join(sorted({f"{topic.name} ({topic.type})" for topic in self.topic_counts})) or "nothing"
            raise ValueError(f"{self.path} has no {type_name} messages for {option}; it holds {topics}")
        if requested is None and len(names) > 1:
            raise ValueError(f"{self.path} has several {type_name} topics; choose with {option}: {', '.join(names)}")
        name = names[0] if requested is None else normalize_topic_name(requested)
        if name not in names:
            raise make_unknown_name_error(f"{type_name} topic", name, names)
        return name

    def select_cloud_topics(self, requested: Collection[str]) -> list[str]:
        """Return the `requested` topics, or else the only PointCloud2 topic, or else the only Livox one."""
        type_names = CLOUD_TYPES if requested or not self.get_topic_names(CLOUD_TYPE) else [CLOUD_TYPE]
        if not requested:
            return [self.select_topic(type_names, None, "--topic")]
        return list(dict.fromkeys(self.select_topic(type_names, name, "--topic") for name in requested))

    def select_truth_topic(self, requested: str | None, detections_topic: str | None = None) -> str:
        """`detections_topic` and the node's own topic are ground truth only when `requested`."""
        excluded = () if requested else (detections_topic, DETECTIONS_TOPIC.name)
        return self.select_topic([DETECTIONS_TYPE], requested, "--truth", excluded)

    def read_records(self, topic_names: Collection[str] | None = None) -> Iterator[Record]:
        """Yield the records of `topic_names`, or of all topics, in order of log time."""
        for storage in self._storages.values():
            for record in storage.read_records(topic_names):
                if record.data[: len(ZSTD_MAGIC)] == ZSTD_MAGIC and record.topic.encoding == CDR:
                    try:
                        record = record._replace(data=decompress_message(record.data))
                    except (ValueError, zstandard.ZstdError) as error:
                        storage.add_read_error(ValueError(f"a message on {record.topic.name}: {error}"))
                        continue
                yield record

    def read_first_message(self, topic_name: str) -> Any:
        for record in self.read_records([topic_name]):
            try:
                return record.deserialize_message()
            except ValueError:
                continue
        raise ValueError("; ".join([f"{self.path} has no readable message on {topic_name}", *self.read_errors]))
