import pytest

from pvrcnn_core.stream.synchronizer import CloudSynchronizer

MILLISECOND = 10**6


def make_clouds(topic, period_ms, first_ms=0, end_ms=2000, latency_ms=0, clock_offset_ms=0):
    """Return (arrival time, topic, stamp) in milliseconds."""
    return [(time + latency_ms, topic, time + clock_offset_ms) for time in range(first_ms, end_ms, period_ms)]


def synchronize_clouds(*sensors):
    synchronizer = CloudSynchronizer(["a", "b"])
    groups = []
    for _, topic, stamp_ms in sorted(cloud for clouds in sensors for cloud in clouds):
        groups += synchronizer.add_cloud(topic, "frame", stamp_ms * MILLISECOND, (topic, stamp_ms))
    return groups + synchronizer.flush_groups()


@pytest.mark.parametrize("latencies_ms", [(0, 0), (130, 0), (0, 130)])
@pytest.mark.parametrize(("period_ms", "first_ms"), [(100, 0), (100, 20), (100, 80), (50, 10), (200, 30), (97, 3)])
def test_each_primary_cloud_gets_the_nearest_other_cloud_at_any_latency(period_ms, first_ms, latencies_ms):
    others = make_clouds("b", period_ms, first_ms, 2200, latencies_ms[1])
    groups = synchronize_clouds(make_clouds("a", 100, latency_ms=latencies_ms[0]), others)[:20]
    assert [group.items[0] for group in groups] == [("a", stamp) for stamp in range(0, 2000, 100)]
    for (primary, other), warnings in groups[3:]:
        assert abs(other[1] - primary[1]) == min(abs(stamp - primary[1]) for _, _, stamp in others)
        assert warnings == ()


def test_single_sensor_is_never_delayed():
    synchronizer = CloudSynchronizer(["a"])
    for stamp_ns in (5, 5, 0, 10**12, 7):
        assert synchronizer.add_cloud("a", "frame", stamp_ns, stamp_ns) == [([stamp_ns], ())]


@pytest.mark.parametrize(("stopped", "running"), ["ab", "ba"])
def test_stopped_sensor_is_named_and_rejoins(stopped, running):
    clouds = make_clouds(stopped, 100, end_ms=500) + make_clouds(stopped, 100, 1500)
    groups = synchronize_clouds(clouds, make_clouds(running, 100))
    assert [group.items[0][1] for group in groups] == list(range(0, 2000, 100))
    assert groups[10] == (
        [(running, 1000)],
        (f"sensor {stopped} (frame 'frame') sends no clouds; detecting without it",),
    )
    assert groups[-1] == ([("a", 1900), ("b", 1900)], ())


def test_topic_that_never_sends_is_named():
    groups = synchronize_clouds(make_clouds("b", 100))
    assert len(groups) == 20
    assert groups[-1].warnings == ("sensor a sends no clouds; detecting without it",)


@pytest.mark.parametrize("offset_ms", [-(10**6), 10**6])
def test_sensor_with_another_clock_is_named_and_not_merged(offset_ms):
    groups = synchronize_clouds(make_clouds("a", 100), make_clouds("b", 100, clock_offset_ms=offset_ms))
    assert [group.items for group in groups[:20]] == [[("a", stamp)] for stamp in range(0, 2000, 100)]
    assert "does not share the other sensors' clock" in groups[10].warnings[0]


def test_new_frame_in_every_cloud_keeps_the_sensor_count_bounded():
    synchronizer = CloudSynchronizer(["a"])
    for index in range(200):
        synchronizer.add_cloud("a", f"frame{index}", index * 100 * MILLISECOND, index)
    assert len(synchronizer._sensors) <= 32
