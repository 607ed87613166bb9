"""Safe display of users' text."""

import re

# C0 and C1 controls, line and paragraph separators, bidirectional overrides, and the surrogates of undecodable bytes
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace each control character, including line breaks, with its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
