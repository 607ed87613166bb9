"""The packaged models ignore intensity, so these use a network that reads it."""

import numpy as np
import pytest
import tiny

from pvrcnn_core import Detector, Ground
from pvrcnn_core.preprocessing.intensity import TYPICAL_REFLECTANCE
from pvrcnn_core.weights.native import Model


@pytest.fixture(scope="module")
def compute_scores():
    detector = Detector(Model(tiny.network(tiny.PAPER)), device="cpu", precision="float32", score_threshold=0)
    positions = tiny.cloud(400).numpy()[:, :3]

    def compute(*intensity):
        scores = detector(np.column_stack([positions, *intensity]), Ground(1.73)).scores
        assert len(scores) > 0
        return scores[:1]

    return compute


def test_absent_intensity_gives_the_scores_of_typical_reflectance(compute_scores):
    np.testing.assert_allclose(compute_scores(), compute_scores(np.full(400, TYPICAL_REFLECTANCE)), rtol=1e-5)
    assert not np.allclose(compute_scores(), compute_scores(np.full(400, 0.9)), rtol=1e-3)


def test_intensity_up_to_255_gives_the_scores_of_reflectance(compute_scores, rng):
    reflectance = rng.random(400)
    np.testing.assert_allclose(compute_scores(255 * reflectance), compute_scores(reflectance), rtol=1e-4)
