"""The native weights format: safetensors, with the configuration and the measured errors in its metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..model_config import NetworkConfig
from ..network.model import PVRCNN
from ..postprocessing.pose_errors import PoseErrorModel
from ..utils.files import write_atomically
from ..utils.schema import build_dataclass, convert_value

FORMAT = "pvrcnn/1"


@dataclass(frozen=True)
class Model:
    network: PVRCNN
    errors: dict[str, PoseErrorModel] = field(default_factory=dict)  # by class name


def check_tensors(tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise an error that names the first missing, extra, misshapen or non-finite tensor."""
    for problem, names in (("missing", shapes.keys() - tensors.keys()), ("unexpected", tensors.keys() - shapes.keys())):
        if names:
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise ValueError(f"{problem} tensor '{min(names)}'{others}")
    for name, shape in shapes.items():
        if tuple(tensors[name].shape) != tuple(shape):
            raise ValueError(f"tensor '{name}' has shape {tuple(tensors[name].shape)}, not {tuple(shape)}")
        if not tensors[name].isfinite().all():
            raise ValueError(f"tensor '{name}' has values that are not finite")


def assemble_network(config: NetworkConfig, tensors: Mapping[str, Tensor]) -> PVRCNN:
    with torch.random.fork_rng(devices=[]):
        network = PVRCNN(config)
    check_tensors(tensors, {name: tensor.shape for name, tensor in network.state_dict().items()})
    network.load_state_dict(tensors)
    return network.eval()


def save_model(model: Model, path: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.network.state_dict().items()}
    errors = {name: asdict(error_model) for name, error_model in model.errors.items()}
    metadata = {"format": FORMAT, "network": json.dumps(asdict(model.network.config)), "errors": json.dumps(errors)}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))  # a full disk raises OSError, unlike with save_file


def read_model(path: Path) -> Model:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"the file is truncated or damaged ({error})") from error
    if metadata.get("format") != FORMAT:
        raise ValueError(f"its format is '{metadata.get('format')}', not '{FORMAT}': another model, or a later release")
    config = build_dataclass(NetworkConfig, json.loads(metadata["network"]), "network")
    return Model(
        assemble_network(config, tensors),
        convert_value(dict[str, PoseErrorModel], json.loads(metadata["errors"]), "errors"),
    )
