"""Reads a torch checkpoint without running code from it."""

from __future__ import annotations

import pickle
import types
import zipfile
from pathlib import Path
from typing import Any

import torch

_ALLOWED_GLOBALS = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
}
_UNSAFE_MODULES = {"os", "posix", "nt", "subprocess", "runpy", "sys", "importlib", "shutil", "socket"}
_UNSAFE_BUILTINS = {"eval", "exec", "compile", "open", "__import__"}


class _Placeholder(dict[Any, Any]):
    """Replaces every foreign class and function, such as mmengine's training history."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def __call__(self, *args: object) -> _Placeholder:
        return _Placeholder()

    def __setstate__(self, state: object) -> None:
        """Discard it."""

    def append(self, item: object) -> None:
        """Discard it."""


class _RestrictedUnpickler(pickle.Unpickler):
    """Only `_ALLOWED_GLOBALS` names are ever imported. The other lists just give a clearer error."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ALLOWED_GLOBALS:
            return super().find_class(module, name)
        if module.split(".")[0] in _UNSAFE_MODULES or (
            module in ("builtins", "__builtin__") and name in _UNSAFE_BUILTINS
        ):
            raise pickle.UnpicklingError(f"it would run {module}.{name}, and was refused")
        return type(name, (_Placeholder,), {})


_PICKLE_MODULE = types.ModuleType("restricted_pickle")
vars(_PICKLE_MODULE).update(
    Unpickler=_RestrictedUnpickler, load=lambda file, **options: _RestrictedUnpickler(file, **options).load()
)


def read_checkpoint(path: Path) -> Any:
    """torch's `weights_only` mode would refuse the metadata that mmengine saves beside the tensors."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:  # torch.load hands these to torch.jit.load
                if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                    raise pickle.UnpicklingError("it is a TorchScript program, and was refused")
        return torch.load(path, "cpu", _PICKLE_MODULE, weights_only=False)
    except pickle.UnpicklingError as error:
        raise ValueError(f"it is not a readable checkpoint: {error}") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"it is truncated or is not a checkpoint ({type(error).__name__}: {error})") from error
