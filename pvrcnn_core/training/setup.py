"""Fits a recipe to the data: which classes it learns, with which anchors, from which weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..model_config import NetworkConfig
from ..network.model import PVRCNN
from .dataset import TrainingDataset
from .mesh_sampler import SIMULATED_CLASSES
from .recipe import Recipe

_DENSE_WINDOW = 19.2  # meters
_KITTI_EXTRAS = {"van", "truck", "tram", "misc", "person_sitting"}


def _choose_class_names(recipe: Recipe, dataset: TrainingDataset, is_fine_tuning: bool) -> list[str]:
    """Return the network's classes that are labeled, simulated or already learned, then the labels' other classes.

    KITTI's minor classes are left out.
    """
    own = {name.lower(): name for name in recipe.network.class_names}
    labeled = {name.lower(): name for name in reversed(dataset.get_class_names())}
    if not labeled and not is_fine_tuning and not recipe.augmentation.mesh_scenes:
        raise ValueError("the data has no labels")
    is_kitti = labeled.keys() <= own.keys() | _KITTI_EXTRAS and "car" in labeled
    kept = labeled.keys() | (SIMULATED_CLASSES.keys() if recipe.augmentation.mesh_scenes else set())
    names = [name if is_kitti else labeled.get(key, name) for key, name in own.items() if is_fine_tuning or key in kept]
    return names + [name for key, name in sorted(labeled.items()) if key not in own and not is_kitti]


def _check_trainable(config: NetworkConfig) -> None:
    """Raise for a setting that imported models can have and that training does not implement."""
    default = NetworkConfig()
    names = ["anchors", "direction", "raw_intensity", "tanh_fields", "point_shift", "point_fields"]
    names += ["residual_blocks", "grid_vector_pool"]
    unsupported = [name for name in names if getattr(config, name) != getattr(default, name)]
    values = {"ground_model": "none", "head": "heatmap", "keypoint_sampling": "sectors"}
    unsupported += [name for name, value in values.items() if getattr(config, name) == value]
    if any(source.vector_pool or source.roi_margin for source in config.sources):
        unsupported.append("sources")
    if unsupported:
        raise ValueError(f"training does not implement this network's {', '.join(unsupported)}; it can only be run")


def fit_recipe(
    recipe: Recipe, dataset: TrainingDataset, class_names: Sequence[str], initial_network: PVRCNN | None
) -> tuple[Recipe, TrainingDataset]:
    """Return `recipe` with its final network, and `dataset` with that network's class names.

    `initial_network` brings its shape, and its anchors for the classes that stay.
    """
    if initial_network is not None:
        recipe = replace(recipe, network=initial_network.config)
        is_cropped = recipe.augmentation.window is not None or recipe.augmentation.sector_points is not None
        if recipe.network.voxel_features == "absolute" and is_cropped:
            raise ValueError("these weights read absolute positions, so they cannot train on crops: use --preset kitti")
        if recipe.network.bev_layout == "dense" and recipe.augmentation.sector_points is not None:
            # A sector spans the whole range, and a dense backbone would compute all of its empty cells.
            recipe = replace(
                recipe, augmentation=replace(recipe.augmentation, sector_points=None, window=_DENSE_WINDOW)
            )
    network = recipe.network
    _check_trainable(network)
    requested = {name.lower() for name in class_names}
    aliases = {alias.lower(): name for alias, name in recipe.aliases.items() if alias.lower() not in requested}
    dataset = dataset.rename_classes(aliases)
    class_names = class_names or _choose_class_names(recipe, dataset, initial_network is not None)
    dataset = dataset.rename_classes({name.lower(): name for name in class_names})
    known = {object_class.name.lower(): object_class for object_class in network.classes}
    if initial_network is None and recipe.fit_anchors:
        labeled = {name.lower() for name in dataset.get_class_names()}
        known = {key: known[key] for key in known.keys() - labeled if recipe.augmentation.mesh_scenes}
    classes = tuple(
        replace(known[name.lower()], name=name) if name.lower() in known else dataset.fit_anchor(name, network.ground_z)
        for name in class_names
    )
    return replace(recipe, network=replace(network, classes=classes)), dataset
