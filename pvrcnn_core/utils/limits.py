"""Limits on input, far above real use."""

MAX_POINTS = 5_000_000
MAX_POINT_BYTES = 4096  # of one point in a file
MAX_DECOMPRESSED_BYTES = 256 * 2**20  # of one message or chunk in a bag: MAX_POINTS of 48 bytes fit
MAX_COMPRESSION_RATIO = 1000  # of a whole compressed file that expands beyond MAX_DECOMPRESSED_BYTES


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(f"the cloud has {count:,} points; the limit is {MAX_POINTS:,}")
