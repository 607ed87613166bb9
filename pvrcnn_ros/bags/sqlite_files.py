"""Reads one rosbag2 .db3 file."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from .records import Record, Topic
from .storage import StorageFile

MAGIC = b"SQLite format 3\0"
_PAGE_COUNT_BYTES = slice(28, 32)  # in the file header


def _read_topics(database: sqlite3.Connection) -> dict[int, Topic]:
    definitions: dict[tuple[str, str | None], str] = {}  # by type and hash; the hash None is the type's first row
    with suppress(sqlite3.DatabaseError):  # bags from before Iron have no such table
        for type_name, type_hash, definition in database.execute(
            "SELECT topic_type, type_description_hash, encoded_message_definition FROM message_definitions"
        ):
            definitions[type_name, type_hash] = definition
            definitions.setdefault((type_name, None), definition)
    cursor = database.execute("SELECT * FROM topics")
    column_names = [column[0] for column in cursor.description]
    topics = {}
    for values in cursor:
        row = dict(zip(column_names, values, strict=True))
        type_hash = row.get("type_description_hash") or ""
        definition = definitions.get((row["type"], type_hash), definitions.get((row["type"], None), ""))
        qos = row.get("offered_qos_profiles") or ""
        topics[row["id"]] = Topic.from_recorded(row["name"], row["type"], definition, qos=qos, type_hash=type_hash)
    return topics


class SqliteFile(StorageFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        journal_path = Path(f"{path}-wal")
        self._has_journal = journal_path.is_file() and journal_path.stat().st_size > 0
        with path.open("rb") as file:
            page_count = int.from_bytes(file.read(_PAGE_COUNT_BYTES.stop)[_PAGE_COUNT_BYTES], "big")
        with closing(self._open_database()) as database:
            declared_size = page_count * database.execute("PRAGMA page_size").fetchone()[0]
            self.is_complete = not self._has_journal and path.stat().st_size >= declared_size
            self._topics = _read_topics(database)
            with suppress(sqlite3.DatabaseError, TypeError):  # bags from before Humble have no such row
                self.writer_name = database.execute("SELECT ros_distro FROM schema").fetchone()[0]
            self.topic_counts.update(dict.fromkeys(self._topics.values(), 0))
            with suppress(sqlite3.DatabaseError):  # reading the records meets the same error, and reports it
                for (topic_id,) in database.execute("SELECT topic_id FROM messages NOT INDEXED"):
                    self.topic_counts[self._topics[topic_id]] += 1
                if self.topic_counts.total():
                    query = "SELECT (SELECT min(timestamp) FROM messages), (SELECT max(timestamp) FROM messages)"
                    self._extend_time_range(*database.execute(query).fetchone())

    def _open_database(self) -> sqlite3.Connection:
        uri = f"{self.path.resolve().as_uri()}?mode=ro&immutable={int(not self._has_journal)}"
        database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # so that a file shorter than its header states still opens
        return database

    def _iterate_records(self, topic_names: Collection[str] | None) -> Iterator[Record]:
        topic_ids = [id_ for id_, topic in self._topics.items() if topic_names is None or topic.name in topic_names]
        query = (
            f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(topic_ids))}) "
            f"ORDER BY {'timestamp' if self.is_complete else 'id'}"
        )
        with closing(self._open_database()) as database:
            for topic_id, log_time_ns, data in database.execute(query, topic_ids):
                yield Record(self._topics[topic_id], log_time_ns, data)
