"""What the commands replace, keep and copy."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore
from samples import FIRST_STAMP, crop_scan, make_street_records, write_bag, write_rosbags_bag

from pvrcnn_ros.bags.reading import Bag
from pvrcnn_ros.bags.records import Record, Topic
from pvrcnn_ros.offline import run_detection

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"
EMPTY_SEQUENCE_CDR = b"\0\1\0\0\0\0\0\0"


def read_tree(directory="."):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def inputs(pvrcnn, street):
    """A bag `run`, a labeled directory `data` and point files in `scans`, in the command's working directory."""
    write_bag(Path("run"), make_street_records(street, 1))
    pvrcnn("convert", "run", "data")
    Path("scans").mkdir()
    for name in ("a", "b"):
        np.save(f"scans/{name}.npy", crop_scan(street)[0])


@pytest.mark.parametrize(
    "command",
    [
        "detect run -o run",
        "detect run -o run/run.mcap",
        "detect run/run.mcap -o run",
        "detect run -o link.mcap",
        "detect run -o run/metadata.yaml --format jsonl",
        "detect run --report run/run.mcap",
        "detect scans -o scans/a.npy --format jsonl",
        "detect scans -o params.yaml --format jsonl --params-file params.yaml",
        "detect scans -o model.safetensors --format jsonl --weights model.safetensors",
        "eval run --report run/metadata.yaml",
        "eval run --detections saved.jsonl --report saved.jsonl",
        "eval data --split all --report data/ImageSets/train.txt",
        "convert run run",
        "convert data data/points",
    ],
)
def test_overwrite_refuses_an_input(pvrcnn, inputs, command):
    Path("link.mcap").symlink_to("run/run.mcap")
    for name in ("params.yaml", "model.safetensors", "saved.jsonl"):
        Path(name).write_text("/**:\n  ros__parameters: {}")
    before = read_tree()
    assert "the input" in pvrcnn(*command.split(), "--overwrite", status=2).err
    assert read_tree() == before


@pytest.mark.parametrize(
    "command",
    [
        "detect run -o other",
        "detect run -o unclosed",
        "detect run -o other/other.mcap",
        "detect scans -o data/labels",
        "convert data other",
    ],
)
def test_overwrite_refuses_another_recording_and_ground_truth(pvrcnn, inputs, street, command):
    write_bag(Path("unclosed/unclosed_0.mcap"), make_street_records(street, 1))
    write_bag(Path("other"), list(make_street_records(street, 1))[:2])
    before = read_tree()
    assert "not written by this command" in pvrcnn(*command.split(), "--overwrite", status=2).err
    assert read_tree() == before


@pytest.mark.parametrize("command", ["detect run -o out", "detect scans -o out", "convert run out", "convert data out"])
def test_overwrite_replaces_own_files_and_keeps_unrelated_ones(pvrcnn, inputs, command):
    pvrcnn(*command.split())
    own_files = {path: os.stat(path).st_ino for path in read_tree("out")}
    Path("out/photos").mkdir()
    unrelated = {"out/notes.txt": b"calibrated on Monday\n", "out/photos/mount.jpg": b"\xff\xd8"}
    for name, content in unrelated.items():
        Path(name).write_bytes(content)
    assert "--overwrite" in pvrcnn(*command.split(), status=2).err
    pvrcnn(*command.split(), "--overwrite")
    after = read_tree("out")
    assert after.keys() == own_files.keys() | unrelated.keys()
    assert after.items() >= unrelated.items()
    assert all(os.stat(path).st_ino != inode for path, inode in own_files.items())


def test_overwrite_removes_results_of_files_that_are_no_longer_inputs(pvrcnn, inputs):
    pvrcnn("detect", "scans", "-o", "scans/out")
    Path("scans/b.npy").unlink()
    pvrcnn("detect", "scans", "-o", "scans/out", "--overwrite")
    assert os.listdir("scans/out") == ["a.txt"]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_overwrite_replaces_a_converted_directory_until_its_labels_are_corrected(pvrcnn, inputs, has_manifest):
    remove_manifest = (lambda: None) if has_manifest else Path("data/.pvrcnn-files.json").unlink  # 0.2.0 wrote none
    remove_manifest()
    pvrcnn("convert", "run", "data", "--overwrite")
    remove_manifest()
    (label_file,) = Path("data/labels").iterdir()
    label_file.write_text("5 0 0 4 2 1.5 0 Forklift\n")
    os.utime(label_file, (0, label_file.stat().st_mtime + 1))
    assert "was edited" in pvrcnn("convert", "run", "data", "--overwrite", status=2).err
    assert "Forklift" in label_file.read_text()


def test_overwrite_replaces_a_bag_of_release_0_2_0(pvrcnn, inputs):
    shutil.copytree(FIXTURES / "0.2.0/bag", "out")
    pvrcnn("detect", "run", "-o", "out", "--overwrite")
    assert sorted(os.listdir("out")) == ["metadata.yaml", "out.mcap"]
    assert Bag(Path("out")).count_messages("/pvrcnn/detections") == 1


@pytest.mark.parametrize("source", ["run", "scans"])
def test_report_inside_the_output_directory_is_kept(pvrcnn, inputs, source):
    for options in ([], ["--overwrite"]):
        pvrcnn("detect", source, "-o", "out", "--report", "out/report.html", *options)
        assert len(os.listdir("out")) == 3
        assert "Sample frames" in Path("out/report.html").read_text()
    assert "is or holds the output" in pvrcnn("detect", source, "-o", "x.jsonl", "--report", "x.jsonl", status=2).err


@pytest.mark.parametrize(
    ("output", "appeared"), [("out", "out/notes.txt"), ("out.jsonl", "out.jsonl"), (None, "r.html")]
)
def test_file_that_appears_at_the_output_during_the_run_is_kept(inputs, output, appeared):
    def create_file(_):
        Path(appeared).parent.mkdir(exist_ok=True)
        Path(appeared).write_text("mine")

    before = read_tree()
    with pytest.raises(FileExistsError):
        run_detection("run", output, report="r.html", handle_sample=create_file)
    assert read_tree() == before | {appeared: b"mine"}


@pytest.mark.parametrize("output", ["out", "out.db3"])
def test_copied_topics_keep_their_own_definitions(pvrcnn, street, output):
    idl = "=" * 80 + "\nIDL: acme/msg/Status\nmodule acme { module msg { struct Status { int32 code; }; }; };"
    schemas = {
        "/old_markers": (MARKERS_TYPE, "ros2msg", "# another version of a type that we write\nuint8[] markers"),
        "/status": ("acme/msg/Status", "ros2idl", idl),
        "/action": ("acme/action/Dock_Feedback", "ros2msg", "int32 progress 7  # a comment and a default"),
    }
    with Path("run.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        for topic, (name, encoding, text) in schemas.items():
            channel_id = writer.register_channel(topic, "cdr", writer.register_schema(name, encoding, text.encode()))
            writer.add_message(channel_id, FIRST_STAMP, EMPTY_SEQUENCE_CDR, FIRST_STAMP)
        writer.add_message(writer.register_channel("/log", "json", 0), FIRST_STAMP, b"{}", FIRST_STAMP)
        cloud = list(make_street_records(street, 1))[1]
        channel_id = writer.register_channel("/points", "cdr", writer.register_schema(cloud.topic.type, "ros2msg", b""))
        writer.add_message(channel_id, FIRST_STAMP, bytes(cloud.data), FIRST_STAMP)
        writer.finish()
    assert "/log is not copied" in pvrcnn("detect", "run.mcap", "-o", output, "--with-input").err
    bag = Bag(Path(output))
    topics = {topic.name: topic for topic in bag.topic_counts}
    for topic, (name, _, text) in schemas.items():
        assert (topics[topic].type, topics[topic].definition) == (name, text)
    assert len(bag.read_first_message("/pvrcnn/markers").markers) > 1
    if output == "out":
        with Path("out/out.mcap").open("rb") as file:
            encodings = {schema.name: schema.encoding for schema in make_reader(file).get_summary().schemas.values()}
        assert encodings["acme/msg/Status"] == "ros2idl"


def test_copied_topic_without_a_definition_gets_the_one_that_decodes_it(pvrcnn, street):
    type_name = "sensor_msgs/msg/Range"  # Iron added a field
    store = get_typestore(Stores.ROS2_HUMBLE)
    header = store.types["std_msgs/msg/Header"](store.types["builtin_interfaces/msg/Time"](5, 0), "sonar")
    data = store.serialize_cdr(store.types[type_name](header, 0, 0.5, 0.1, 4.0, 2.5), type_name)
    records = [*make_street_records(street, 1), Record(Topic("/sonar", type_name), FIRST_STAMP, data)]
    with closing(sqlite3.connect(write_rosbags_bag(Path("run"), records, "SQLITE3") / "run.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    pvrcnn("detect", "run", "-o", "out", "--with-input")
    assert Bag(Path("out")).read_first_message("/sonar").range == 2.5
