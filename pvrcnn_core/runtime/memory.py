"""Returns freed memory to the operating system."""

import ctypes
import gc

import torch


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed pages until asked
        trim(0)
