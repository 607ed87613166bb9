"""Whitespace-separated text files, with errors that name the file and the line."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

TextRow = tuple[str, list[str]]  # "path:line", and the line's words


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_rows(path: Path) -> Iterator[TextRow]:
    """Yield each line that is neither blank nor a comment."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if (words := line.split()) and not words[0].startswith("#"):
            yield f"{path}:{line_number}", words


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def parse_numbers(words: Sequence[str], location: str) -> list[float]:
    try:
        values = [float(word) for word in words]
    except ValueError as error:
        raise ValueError(f"{location}: expected a number: {error}") from error
    if not all(map(math.isfinite, values)):
        raise ValueError(f"{location}: a value is not finite")
    return values
