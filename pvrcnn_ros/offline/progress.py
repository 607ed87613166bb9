"""How a long-running function reports its progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Takes a title and the item count, and gives a context whose value is called once per finished item.
ProgressFactory = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def hide_progress(title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)
