import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from rosbags import rosbag2
from samples import crop_scan, make_street_records, write_bag, write_ros1_bag, write_rosbags_bag

from pvrcnn_ros.bags.discovery import find_bags
from pvrcnn_ros.bags.reading import Bag
from pvrcnn_ros.bags.transforms import select_tf_topics
from pvrcnn_ros.conversions.clouds import decode_cloud
from pvrcnn_ros.conversions.detections import DETECTIONS_TYPE
from pvrcnn_ros.offline.background_io import prefetch_records, write_in_background
from pvrcnn_ros.offline.dataset_records import POINTS_TOPIC

ROS_TYPE_HASHES = {
    DETECTIONS_TYPE: "RIHS01_793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018",
    "tf2_msgs/msg/TFMessage": "RIHS01_e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087",
}
ROBOT_TF_TOPICS = ["/r1/tf", "/r1/tf_static", "/r10/tf", "/r10/tf_static"]


def read_clouds(bag):
    records = bag.read_records(bag.select_cloud_topics([]))
    return [decode_cloud(record.deserialize_message()).to_array() for record in records]


def assert_complete_bag(path, street, count=4):
    bag = Bag(path)
    np.testing.assert_array_equal(read_clouds(bag), [crop_scan(street)[0]] * count)
    assert bag.read_errors == []
    assert bag.count_messages("/points") == count
    assert find_bags(path) == [path]


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        ("MCAP", "NONE"),
        ("MCAP", "STORAGE"),
        ("MCAP", "FILE"),
        ("SQLITE3", "NONE"),
        ("SQLITE3", "MESSAGE"),
        ("SQLITE3", "FILE"),
    ],
)
def test_rosbag2_directory_and_bare_file_return_all_clouds(tmp_path, street, storage, compression):
    path = write_rosbags_bag(tmp_path / "run", make_street_records(street), storage, compression)
    path = path.rename(tmp_path / "run #1?")
    assert_complete_bag(path, street)
    assert_complete_bag(next(path.glob("run*")), street)


@pytest.mark.parametrize("compression", [None, "bz2", "lz4"])
def test_ros1_bag_returns_all_clouds(tmp_path, street, compression):
    assert_complete_bag(write_ros1_bag(tmp_path / "run.bag", make_street_records(street), compression), street)


def test_reading_a_bag_imports_neither_torch_nor_numba(tmp_path, street):
    program = (
        "import sys, pathlib; sys.modules['torch'] = sys.modules['numba'] = None\n"
        "from pvrcnn_ros.bags import reading, transforms, writing\n"
        "print(len([record.deserialize_message() for record in reading.Bag(pathlib.Path(sys.argv[1])).read_records()]))"
    )
    path = write_bag(tmp_path / "run", make_street_records(street))
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "9\n"


def test_split_bag_without_definitions_is_decoded(tmp_path, street):
    path = write_rosbags_bag(tmp_path / "run", make_street_records(street), "SQLITE3")
    with closing(sqlite3.connect(path / "run.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    shutil.copy(path / "run.db3", path / "run_1.db3")
    metadata = path / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("- run.db3", "- run.db3\n  - run_1.db3"))
    assert_complete_bag(path, street, 8)
    assert next(Bag(path).read_records(["/ground_truth"])).deserialize_message().detections


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("new_name", ["monday.mcap", "monday.db3", "monday (1).bak", "monday"])
def test_renamed_storage_file_is_read(tmp_path, street, storage, new_name):
    path = write_rosbags_bag(tmp_path / "run", make_street_records(street), storage)
    storage_path = next(path.glob("run*")).rename(path / new_name)
    assert_complete_bag(path, street)
    assert_complete_bag(storage_path, street)


def test_storage_file_decompressed_by_the_user_is_read(tmp_path, street):
    path = write_rosbags_bag(tmp_path / "run", make_street_records(street), "SQLITE3", "FILE")
    with zstandard.open(path / "run.db3.zstd") as compressed:
        (path / "run.db3").write_bytes(compressed.read())
    (path / "run.db3.zstd").unlink()
    assert_complete_bag(path, street)


def test_missing_storage_file_with_two_candidates_names_both(tmp_path, street):
    path = write_bag(tmp_path / "run", make_street_records(street))
    shutil.copy((path / "run.mcap").rename(path / "a.mcap"), path / "b.mcap")
    with pytest.raises(ValueError, match=r"run\.mcap is listed .* but missing; it does not list a\.mcap, b\.mcap"):
        Bag(path)


def test_ros1_mcap_is_copied_to_ros2(tmp_path, shared):
    original = Bag(shared / "data/sensor_files/ouster_os1_ros1.mcap")
    copy = Bag(write_bag(tmp_path / "copy", original.read_records()))
    np.testing.assert_array_equal(read_clouds(copy), read_clouds(original))
    assert len(read_clouds(copy)) == 2


@pytest.mark.parametrize("suffix", [".mcap", ".db3", ".bag"])
def test_truncated_bag_returns_its_leading_clouds(tmp_path, street, suffix):
    write = write_ros1_bag if suffix == ".bag" else write_bag
    path = write(tmp_path / f"run{suffix}", make_street_records(street, 20))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    bag = Bag(path)
    complete_records = list(bag.read_records(["/points"]))[:-1]
    assert 6 <= len(complete_records) <= 12
    cloud = decode_cloud(complete_records[-1].deserialize_message())
    np.testing.assert_array_equal(cloud.to_array(), crop_scan(street)[0])
    assert bag.read_errors == [f"{path} is truncated"]


def test_directory_without_metadata_is_one_truncated_bag(tmp_path, street):
    for index in range(2):
        write_bag(tmp_path / f"run/run_{index}.mcap", make_street_records(street))
    assert find_bags(tmp_path) == [tmp_path / "run"]
    bag = Bag(tmp_path / "run")
    assert len(read_clouds(bag)) == 8
    assert len(bag.read_errors) == 1


def test_mcap_with_damaged_summary_is_read_sequentially(tmp_path, street):
    path = write_bag(tmp_path / "run.mcap", make_street_records(street))
    head, _, tail = path.read_bytes().rpartition(b"/points")
    path.write_bytes(head + b"/paints" + tail)
    bag = Bag(path)
    assert len(read_clouds(bag)) == 4
    assert bag.read_errors == [f"{path} is damaged: the summary has a wrong checksum"]


def test_several_cloud_topics_are_listed_in_the_error(tmp_path, street):
    records = list(make_street_records(street, 1))
    bag = Bag(write_bag(tmp_path / "run", [*records, records[1]._replace(topic=POINTS_TOPIC._replace(name="/rear"))]))
    with pytest.raises(ValueError, match="--topic: /points, /rear"):
        bag.select_cloud_topics([])
    assert bag.select_cloud_topics(["rear", "/points"]) == ["/rear", "/points"]


@pytest.mark.parametrize(
    ("tf_topics", "cloud_topics", "expected"),
    [
        (["/tf", "/tf_static", "/tf_old"], ["/front/points"], ["/tf", "/tf_static"]),
        (ROBOT_TF_TOPICS, ["/r10/lidar/points"], ["/r10/tf", "/r10/tf_static"]),
        (["/tf", "/tf_static", *ROBOT_TF_TOPICS], ["/r1/points"], ["/r1/tf", "/r1/tf_static"]),
        (["/r1_tf", "/r2_tf"], ["/r2/points"], ["/r2_tf"]),
        (["/r1/tf", "/tf_static"], ["/r1/points"], ["/r1/tf", "/tf_static"]),
        (["/r1/tf", "/tf_static"], ["/r1/points", "/points"], ["/r1/tf"]),
        (["/r1/tf"], ["/points"], ["/r1/tf"]),
        (["/r1/tf"], ["/r2/points", "/r1/points"], []),
    ],
)
def test_tf_topics_are_those_of_the_first_cloud_topics_robot(tf_topics, cloud_topics, expected):
    assert select_tf_topics(tf_topics, cloud_topics, cloud_topics[0]) == expected


def test_written_bag_is_valid_for_other_readers(tmp_path, street):
    serialization = pytest.importorskip("rclpy.serialization")
    from pvrcnn_ros.conversions.factory import new_ros_message

    path = write_bag(tmp_path / "run", make_street_records(street))
    with (path / "run.mcap").open("rb") as file:
        assert len(list(make_reader(file, validate_crcs=True).iter_messages())) == 9
    with rosbag2.Reader(path) as reader:
        hashes = {connection.msgtype: connection.digest for connection in reader.connections}
        messages = {
            connection.topic: serialization.deserialize_message(bytes(data), type(new_ros_message(connection.msgtype)))
            for connection, _, data in reader.messages()
        }
    points, labels = crop_scan(street)
    class_ids = [detection.results[0].hypothesis.class_id for detection in messages["/ground_truth"].detections]
    assert hashes.items() >= ROS_TYPE_HASHES.items()
    assert class_ids == labels.classes.tolist() != []
    np.testing.assert_array_equal(decode_cloud(messages["/points"]).to_array(), points)


def test_next_records_are_read_while_the_consumer_works(street):
    records = list(make_street_records(street, 20))
    read_count = threading.Semaphore(0)

    def read_records():
        for record in records:
            read_count.release()
            yield record

    with closing(prefetch_records(read_records())) as prefetched:
        first = next(prefetched)
        assert all(read_count.acquire(timeout=60) for _ in range(6))
        assert [first, *prefetched] == records


def test_background_write_does_not_block_and_raises_its_error():
    is_released = threading.Event()
    events = []

    @contextmanager
    def open_writer():
        try:
            yield events.append
        finally:
            events.append("closed")

    with pytest.raises(ZeroDivisionError), write_in_background(open_writer()) as submit_task:
        submit_task(lambda write: write(is_released.wait(60)))
        submit_task(lambda write: 1 / 0)
        is_released.set()
    assert events == [True, "closed"]
