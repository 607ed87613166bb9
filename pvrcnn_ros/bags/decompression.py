"""Every decompression of bag data, each with a limit on its output size."""

from __future__ import annotations

import bz2
import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import lz4.frame
import zstandard

from pvrcnn_core.utils.limits import MAX_COMPRESSION_RATIO, MAX_DECOMPRESSED_BYTES

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message and no storage file starts with it
_COPY_BLOCK_BYTES = 2**20


def _open_zstd(source: IO[bytes]) -> IO[bytes]:
    return zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)


_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {"zstd": _open_zstd, "lz4": lz4.frame.open, "bz2": bz2.open}


def decompress_block(data: bytes | memoryview, compression: str, declared_size: int | None) -> bytes:
    """Decompress one chunk or message to at most `declared_size` bytes, and at most MAX_DECOMPRESSED_BYTES."""
    if compression in ("", "none"):
        return bytes(data)
    if compression not in _OPENERS:
        raise ValueError(f"compression '{compression}' is not one of {', '.join(_OPENERS)}")
    max_size = MAX_DECOMPRESSED_BYTES if declared_size is None else declared_size
    if max_size > MAX_DECOMPRESSED_BYTES:
        raise ValueError(f"{compression} data expands to {max_size:,} bytes; the limit is {MAX_DECOMPRESSED_BYTES:,}")
    with _OPENERS[compression](io.BytesIO(data)) as stream:
        content = stream.read(max_size + 1)
    if len(content) > max_size:
        bound = "the limit" if declared_size is None else "its declared size"
        raise ValueError(f"{compression} data expands beyond {bound} of {max_size:,} bytes")
    return content


def decompress_message(data: bytes | memoryview) -> bytes:
    """Decompress a message of a rosbag2 recording with compression mode `message`."""
    declared_size = zstandard.frame_content_size(data)  # -1 if the frame does not state it
    return decompress_block(data, "zstd", None if declared_size < 0 else declared_size)


def decompress_file(source: Path, target: Path) -> None:
    """Decompress a storage file of a rosbag2 recording with compression mode `file`."""
    max_size = max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * source.stat().st_size)
    with source.open("rb") as compressed, _open_zstd(compressed) as stream, target.open("wb") as output:
        for block in iter(functools.partial(stream.read, _COPY_BLOCK_BYTES), b""):
            if output.tell() + len(block) > max_size:
                raise ValueError(
                    f"zstd data expands beyond the limit of {max_size:,} bytes; "
                    "if the file is genuine, decompress it with `zstd -d`"
                )
            output.write(block)
