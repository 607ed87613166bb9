import pytest

from pvrcnn_core.geometry.ground import Ground
from pvrcnn_core.preprocessing.sensor_state import SensorState
from pvrcnn_core.stream.sensor_state_filter import SensorStateFilter


def test_outlier_is_replaced_by_the_median_and_a_lost_ground_expires():
    state_filter = SensorStateFilter()
    grounds = [Ground(1.2), Ground(1.22), Ground(1.18), Ground(0.3, (0.2, 0, 0.98)), None]
    scales = [255, 255, 255, 900, 0]
    states = [state_filter(SensorState(Ground(0.0), *values)) for values in zip(grounds, scales, strict=True)]
    for state in states[:4]:
        assert (state.ground.height, state.ground.tilt) == (pytest.approx(1.2, abs=0.02), 0)
        assert state.intensity_scale == 255
    assert states[4].ground.height == pytest.approx(1.19)
    assert [state_filter(SensorState(Ground(0.0), None, 1.0)).ground for _ in range(5)][-1] is None
