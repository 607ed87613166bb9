"""Per-class output names and score thresholds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..model_config import NetworkConfig
from ..settings import Settings
from ..utils.schema import make_unknown_name_error


class ClassFilter:
    """The output name and the minimum score of each of a network's labels. An excluded class's is infinite."""

    def __init__(self, config: NetworkConfig, settings: Settings) -> None:
        def find_labels(name: str, output_names: Sequence[str]) -> list[int]:
            aliases = zip(config.class_names, output_names, strict=True)
            labels = [label for label, pair in enumerate(aliases) if name.lower() in map(str.lower, pair)]
            if not labels:
                raise make_unknown_name_error("class", name, output_names)
            return labels

        self.names = list(config.class_names)
        for old_name, new_name in settings.class_names.items():
            for label in find_labels(old_name, config.class_names):
                self.names[label] = new_name
        defaults = [
            config.detections.min_score if each.min_score is None else each.min_score for each in config.classes
        ]
        self.thresholds = np.array(defaults, np.float32)
        if settings.score_threshold is not None:
            self.thresholds[:] = settings.score_threshold
        for name, threshold in settings.class_thresholds.items():
            self.thresholds[find_labels(name, self.names)] = threshold
        if included := [label for name in settings.classes for label in find_labels(name, self.names)]:
            self.thresholds[np.setdiff1d(range(len(self.names)), included)] = np.inf
