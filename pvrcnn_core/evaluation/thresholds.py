"""The score thresholds of a detector under evaluation."""

from __future__ import annotations

from ..detector import Detector

AP_SCORE_THRESHOLD = 0.1


def lower_thresholds(detector: Detector) -> dict[str, float]:
    """Make `detector` report the low-scoring boxes that AP needs. Return each enabled class's previous threshold."""
    pairs = zip(detector.class_filter.names, detector.class_filter.thresholds.tolist(), strict=True)
    thresholds = {name: threshold for name, threshold in pairs if threshold <= 1}
    detector.update(score_threshold=min(AP_SCORE_THRESHOLD, *thresholds.values()), class_thresholds={})
    return thresholds
