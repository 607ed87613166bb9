"""Helpers for the process group that torchrun starts. Without torchrun, the world size is 1."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

T = TypeVar("T")


@contextmanager
def init_process_group(backend: str = "gloo") -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    distributed.init_process_group(
        backend, timeout=timedelta(days=1)
    )  # one rank may have far more work than the others
    yield
    distributed.destroy_process_group()


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_local_device(requested_device: str) -> str:
    """Return a different GPU for each local rank."""
    if get_world_size() > 1 and requested_device in ("auto", "cuda") and torch.cuda.is_available():
        return f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    return requested_device


def shard_items(items: Sequence[T]) -> Sequence[T]:
    return items[get_rank() :: get_world_size()]


def gather_items(local_results: list[T]) -> list[T]:
    """Return all ranks' results, one for each item of `shard_items`, in the items' original order."""
    shards: list[Any] = [local_results] * get_world_size()
    if get_world_size() > 1:
        distributed.all_gather_object(shards, local_results)
    return [shards[i % get_world_size()][i // get_world_size()] for i in range(sum(map(len, shards)))]


def broadcast_object(value: T) -> T:
    objects = [value]
    if get_world_size() > 1:
        distributed.broadcast_object_list(objects)
    return objects[0]
