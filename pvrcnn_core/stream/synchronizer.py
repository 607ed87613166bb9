"""Groups the clouds of several sensors by stamp, for one detection pass each."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

MAX_OFFSET_NS = 110_000_000  # between the stamps of clouds that are merged
_DEFAULT_PERIOD_NS = 100_000_000
_MAX_LATENCY_NS = 1_000_000_000  # a sensor whose stamps lag by more has another clock
_MIN_TIMEOUT_NS = 250_000_000
_TIMEOUT_PERIODS = 2.5
_MAX_PERIOD_NS = 3_000_000_000
_QUEUE_SIZE = 12
_MAX_SENSOR_COUNT = 32


class SynchronizedGroup(NamedTuple):
    items: list  # the primary sensor's first
    warnings: tuple[str, ...]  # one for each sensor that is absent


@dataclass
class _Entry(Generic[T]):
    stamp_ns: int
    item: T
    is_used: bool = False


@dataclass(eq=False)
class _Sensor(Generic[T]):
    topic: str
    frame_id: str | None = None  # None until the topic's first cloud
    last_stamp_ns: int | None = None
    entries: deque[_Entry[T]] = field(default_factory=lambda: deque(maxlen=_QUEUE_SIZE))
    intervals_ns: deque[int] = field(default_factory=lambda: deque(maxlen=5))
    # The time since this sensor's last cloud, by each other sensor's own clock.
    silence_ns: Counter[_Sensor[T]] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        return self.topic if self.frame_id is None else f"{self.topic} (frame '{self.frame_id}')"

    @property
    def period_ns(self) -> int:
        return median_low(self.intervals_ns) if self.intervals_ns else _DEFAULT_PERIOD_NS

    @property
    def is_stopped(self) -> bool:
        return max(self.silence_ns.values(), default=0) > max(_MIN_TIMEOUT_NS, _TIMEOUT_PERIODS * self.period_ns)

    def is_pending(self, stamp_ns: int) -> bool:
        """Return whether a cloud that has yet to arrive would be the nearest to `stamp_ns`."""
        if self.is_stopped or self.last_stamp_ns is None:
            return not self.is_stopped
        lag_ns = stamp_ns - self.last_stamp_ns
        return max(self.period_ns / 2, self.period_ns - MAX_OFFSET_NS) < lag_ns < _MAX_LATENCY_NS + self.period_ns

    def take_nearest(self, stamp_ns: int) -> _Entry[T] | None:
        """Return the entry nearest to `stamp_ns`, and drop the older ones. It stays queued, for a faster primary."""
        nearest = min(self.entries, key=lambda entry: abs(entry.stamp_ns - stamp_ns), default=None)
        if nearest is None or abs(nearest.stamp_ns - stamp_ns) > MAX_OFFSET_NS:
            return None
        while self.entries[0] is not nearest:
            self.entries.popleft()
        nearest.is_used = True
        return nearest


class CloudSynchronizer(Generic[T]):
    """Each cloud of the primary sensor forms a group with the nearest cloud of every other sensor.

    A sensor is a (topic, frame) pair. The primary is the first one, in the order of `topics`, that has not stopped.
    No wall clock is read, so a recording gives the same groups as the live topics.
    """

    def __init__(self, topics: Sequence[str]) -> None:
        self._sensors: list[_Sensor[T]] = [_Sensor(topic) for topic in dict.fromkeys(topics)]
        self._last_primary: _Sensor[T] | None = None
        self._last_stamp_ns = 0

    def add_cloud(self, topic: str, frame_id: str, stamp_ns: int, item: T) -> list[SynchronizedGroup]:
        """Queue `item`, and return the groups that are now complete, oldest first."""
        sensor = self._get_sensor(topic, frame_id)
        if sensor.last_stamp_ns is not None and 0 < stamp_ns - sensor.last_stamp_ns < _MAX_PERIOD_NS:
            sensor.intervals_ns.append(stamp_ns - sensor.last_stamp_ns)
        sensor.last_stamp_ns = stamp_ns
        sensor.entries.append(_Entry(stamp_ns, item))
        for other in self._sensors:
            # The first cloud after the other's starts the interval: it may have arrived an instant later.
            other.silence_ns[sensor] += sensor.period_ns if sensor in other.silence_ns else 0
        sensor.silence_ns.clear()
        return self._take_groups(next(each for each in self._sensors if not each.is_stopped), wait=True)

    def flush_groups(self) -> list[SynchronizedGroup]:
        """Return the groups that still wait for a sensor. Call it when the input ends or pauses."""
        groups: list[SynchronizedGroup] = []
        for sensor in self._sensors:
            is_merged = any(entry.is_used for entry in sensor.entries) and sensor is not self._last_primary
            if not sensor.is_stopped and not is_merged:
                groups += self._take_groups(sensor, wait=False)
        return groups

    def _get_sensor(self, topic: str, frame_id: str) -> _Sensor[T]:
        for sensor in self._sensors:
            if sensor.topic == topic and sensor.frame_id in (frame_id, None):
                sensor.frame_id = frame_id
                return sensor
        if len(self._sensors) >= _MAX_SENSOR_COUNT:
            evicted = max(self._sensors, key=lambda each: (each.silence_ns.total(), len(each.silence_ns)))
            self._sensors.remove(evicted)
            for other in self._sensors:
                other.silence_ns.pop(evicted, None)
        self._sensors.append(_Sensor(topic, frame_id))
        return self._sensors[-1]

    def _take_groups(self, primary: _Sensor[T], *, wait: bool) -> list[SynchronizedGroup]:
        others = [sensor for sensor in self._sensors if sensor is not primary]
        groups = []
        while primary.entries:
            entry = primary.entries[0]
            is_superseded = (
                self._last_primary not in (primary, None)
                and 0 <= self._last_stamp_ns - entry.stamp_ns < _MAX_LATENCY_NS
            )
            if not entry.is_used and not is_superseded:
                has_capacity = len(primary.entries) < _QUEUE_SIZE
                if wait and has_capacity and any(sensor.is_pending(entry.stamp_ns) for sensor in others):
                    break
                groups.append(self._make_group(entry, others))
                self._last_primary = primary
                self._last_stamp_ns = entry.stamp_ns
            primary.entries.popleft()
        return groups

    def _make_group(self, entry: _Entry[T], others: Sequence[_Sensor[T]]) -> SynchronizedGroup:
        items = [entry.item]
        warnings = []
        for sensor in others:
            if nearest := sensor.take_nearest(entry.stamp_ns):
                items.append(nearest.item)
            elif sensor.is_stopped or sensor.last_stamp_ns is None:
                warnings.append(f"sensor {sensor.name} sends no clouds; detecting without it")
            elif abs(sensor.last_stamp_ns - entry.stamp_ns) > _MAX_LATENCY_NS + _TIMEOUT_PERIODS * sensor.period_ns:
                warnings.append(f"sensor {sensor.name} does not share the other sensors' clock; detecting without it")
        return SynchronizedGroup(items, tuple(warnings))
