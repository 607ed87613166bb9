import numpy as np
import pytest

from pvrcnn_core.geometry.boxes import make_yaw_matrices, wrap_angle
from pvrcnn_core.geometry.detections import Detections
from pvrcnn_core.stream.tracker import Tracker

CAR_SIZE = (4, 1.8, 1.5)
PEDESTRIAN_SIZE = (0.7, 0.6, 1.7)
DEVIATION = 0.08


def update_tracker(tracker, positions, classes=None, size=CAR_SIZE, yaw=0.0, is_confident=True):
    boxes = np.array([[x, y, 0, *size, yaw] for x, y in positions]).reshape(-1, 7)
    count = len(boxes)
    covariances = np.tile(np.eye(6) * DEVIATION**2, (count, 1, 1))
    scores = np.full(count, 0.8 if is_confident else 0.3, np.float32)
    detections = Detections(boxes, scores, classes or ["Car"] * count, make_yaw_matrices(boxes[:, 6]), covariances)
    return tracker.update_tracks(detections, np.full(count, is_confident), 0.1)


def test_ids_persist_through_passing_a_gap_and_a_class_flicker(rng):
    tracker = Tracker()
    for step in range(40):
        count = 1 if 18 <= step < 24 else 2
        positions = [(-30 + 1.5 * step, 0), (20 - step, 2.5)][:count] + rng.normal(0, DEVIATION, (count, 2))
        ids, velocities = update_tracker(tracker, positions, ["Truck" if step == 9 else "Car", "Car"][:count])
        assert ids == [1, 2][:count]
        assert set(tracker.get_tracks().classes) <= {"Car"}
    np.testing.assert_allclose(velocities, [[15, 0, 0], [-10, 0, 0]], atol=0.6)


def test_track_is_confirmed_predicted_and_deleted_and_its_id_is_not_reused():
    tracker = Tracker()
    track_counts = []
    for step in range(10):
        _, velocities = update_tracker(tracker, [(step, 0)])
        track_counts.append(len(tracker.get_tracks()))
        assert velocities.any() == bool(track_counts[-1])
    assert track_counts == [0, 0, 0, *[1] * 7]
    update_tracker(tracker, [])
    np.testing.assert_allclose(tracker.get_tracks().boxes[:, :2], [(10, 0)], atol=0.05)
    for _ in range(25):
        update_tracker(tracker, [])
    assert len(tracker.get_tracks()) == 0
    assert update_tracker(tracker, [(36, 0)])[0] == [2]


def test_weak_detections_continue_a_track_but_never_confirm_one():
    tracker = Tracker()
    for step in range(20):
        update_tracker(tracker, [(0, 0)] if step < 3 else [(0, 0), (20, 0)], is_confident=step < 3)
    assert tracker.get_tracks().ids == [1]


def test_id_does_not_move_to_the_next_parked_car():
    tracker = Tracker()
    for _ in range(5):
        update_tracker(tracker, [(0, 0)])
    for _ in range(6):
        update_tracker(tracker, [])
    assert update_tracker(tracker, [(5.5, 0)])[0] == [2]


@pytest.mark.parametrize(
    ("size", "speed"), [(CAR_SIZE, 0), (CAR_SIZE, 1), (PEDESTRIAN_SIZE, 0), (PEDESTRIAN_SIZE, 0.5)]
)
def test_stationary_flag_separates_noise_from_slow_motion(rng, size, speed):
    tracker = Tracker()
    flags = []
    for step in range(60):
        update_tracker(tracker, [rng.normal((0.1 * speed * step, 0), DEVIATION / 2)], size=size)
        flags += tracker.get_tracks().is_stationary.tolist()
    assert np.mean(np.array(flags[20:]) == (speed == 0)) > 0.95


def test_size_and_heading_are_steady_under_noise_and_flips(rng):
    tracker = Tracker()
    for step in range(30):
        yaw = 0.5 + rng.normal(0, 0.05) + (np.pi if step % 5 == 4 else 0)
        update_tracker(tracker, [(0, 0)], size=CAR_SIZE + rng.normal(0, 0.2, 3), yaw=wrap_angle(yaw))
        if step > 10:
            (box,) = tracker.get_tracks().boxes
            np.testing.assert_allclose(box[3:], (*CAR_SIZE, 0.5), atol=0.2)


def test_thousand_tracks_keep_their_ids(rng):
    tracker = Tracker()
    positions = np.mgrid[:40, :25].reshape(2, -1).T * 1.5
    for step in range(5):
        ids, _ = update_tracker(tracker, positions + 0.1 * step + rng.normal(0, 0.03, (1000, 2)), size=PEDESTRIAN_SIZE)
        assert ids == list(range(1, 1001))


def test_track_count_stays_bounded_when_objects_keep_changing():
    tracker = Tracker()
    for step in range(300):
        update_tracker(tracker, [(step // 5 * 50, 10 * lane) for lane in range(5)], is_confident=step % 50 < 40)
        assert len(tracker._tracks) <= 30
