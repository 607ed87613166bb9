"""Damaged input, resource limits and signals."""

import bz2
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import lz4.frame
import mcap.writer
import numpy as np
import pytest
import zstandard
from samples import (
    FIRST_STAMP,
    crop_scan,
    make_boxes_record,
    make_cloud_record,
    make_street_records,
    parse_json_lines,
    write_bag,
    write_ros1_bag,
    write_rosbags_bag,
)

from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_ros.offline.dataset_records import POINTS_TOPIC

COMMAND = [sys.executable, "-m", "pvrcnn_ros.cli"]
ZERO_BLOCK = bytes(2**24)
BOMB_BLOCK_COUNT = 128  # 2 GiB
BOMB_FRAME = "replace_this_chunk"
MEMORY_CAPPED_PROGRAM = """
import re, resource
from pvrcnn_core import Detector
from pvrcnn_ros import offline
from pvrcnn_ros.cli.__main__ import main
Detector(threads=1).warm_up()
limit = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
main()
"""


def write_mcap(path, clouds, **options):
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file, chunk_size=1, **options)
        writer.start("ros2")
        channel_id = writer.register_channel(
            "/points", "cdr", writer.register_schema(POINTS_TOPIC.type, "ros2msg", b"")
        )
        for record in clouds:
            writer.add_message(channel_id, record.log_time_ns, bytes(record.data), record.log_time_ns)
        writer.finish()
    return path


def make_clouds(street, middle_frame="lidar"):
    frames = ["lidar", middle_frame, "lidar"]
    return [
        make_cloud_record(crop_scan(street)[0], FIRST_STAMP * index, frame) for index, frame in enumerate(frames, 1)
    ]


def make_zstd_bomb(declared_size):
    compressor = zstandard.ZstdCompressor(level=1).compressobj(size=declared_size)
    return b"".join(compressor.compress(ZERO_BLOCK) for _ in range(BOMB_BLOCK_COUNT)) + compressor.flush()


def make_bomb_compressor(compress, bomb):
    return lambda data: bomb if BOMB_FRAME.encode() in data else compress(data)


def write_bomb_bags(directory, street, monkeypatch):
    """Write bags of three clouds, of which the second expands to 2 GiB."""
    directory.mkdir()
    clouds = make_clouds(street, BOMB_FRAME)
    zstd_bomb = make_zstd_bomb(-1)
    compressors = {
        name: make_bomb_compressor(compress, compress(ZERO_BLOCK) * BOMB_BLOCK_COUNT)
        for name, compress in (("lz4", lz4.frame.compress), ("bz2", bz2.compress))
    }
    for name, compress in compressors.items():
        path = write_ros1_bag(directory / f"{name}.bag", clouds, name, compress)
        unindexed = re.sub(rb"index_pos=.{8}", b"index_pos=" + bytes(8), path.read_bytes(), count=1, flags=re.DOTALL)
        (directory / f"{name}-unindexed.bag").write_bytes(unindexed)
    zstd_compressor = SimpleNamespace(compress=make_bomb_compressor(zstandard.compress, zstd_bomb))
    monkeypatch.setattr(mcap.writer, "zstandard", SimpleNamespace(ZstdCompressor=lambda: zstd_compressor))
    monkeypatch.setattr(mcap.writer, "lz4", SimpleNamespace(frame=SimpleNamespace(compress=compressors["lz4"])))
    for compression in (mcap.writer.CompressionType.ZSTD, mcap.writer.CompressionType.LZ4):
        for index_types in (mcap.writer.IndexType.ALL, mcap.writer.IndexType.NONE):
            path = directory / f"{compression.name}-{index_types.name}.mcap"
            write_mcap(path, clouds, compression=compression, index_types=index_types)
    for name, bomb in (("unsized", zstd_bomb), ("sized", make_zstd_bomb(BOMB_BLOCK_COUNT * len(ZERO_BLOCK)))):
        write_bag(directory / f"message-{name}.db3", [clouds[0], clouds[1]._replace(data=bomb), clouds[2]])
    return zstd_bomb


def test_decompression_bombs_are_reported_under_a_memory_cap(tmp_path, street, monkeypatch):
    zstd_bomb = write_bomb_bags(tmp_path / "bags", street, monkeypatch)
    partly_readable_count = len(os.listdir(tmp_path / "bags"))
    (tmp_path / "bags/file.db3.zstd").write_bytes(zstd_bomb)
    command = [sys.executable, "-c", MEMORY_CAPPED_PROGRAM, "detect", tmp_path / "bags", "--json", "--threads", "1"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1, process.stderr
    assert len(parse_json_lines(process.stdout)) == 2 * partly_readable_count
    for name in os.listdir(tmp_path / "bags"):
        assert re.search(rf"/{name}.* expands ", process.stderr), name


@pytest.mark.parametrize(
    ("options", "cloud_count"),
    [({}, 2), ({"index_types": mcap.writer.IndexType.NONE}, 2), ({"use_chunking": False, "enable_data_crcs": True}, 3)],
)
def test_mcap_with_wrong_checksum_is_reported_as_damaged(pvrcnn, street, options, cloud_count):
    path = write_mcap(Path("run.mcap"), make_clouds(street), compression=mcap.writer.CompressionType.NONE, **options)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    output = pvrcnn("detect", path, "--json", status=1)
    assert re.search("run.mcap is damaged: .*(checksum|crc)", output.err)
    assert len(output.out.splitlines()) == cloud_count


@contextmanager
def limit_file_size(byte_count):
    """A write beyond the limit fails as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.mark.parametrize(
    "command",
    [
        "detect run -o out --with-input",
        "detect run -o out.db3 --with-input",
        "detect run -o out.jsonl",
        "detect scan.npy -o out",
        "detect scan.npy -o out.png",
        "detect compressed",
        "eval run --report out.html",
        "convert run out",
        "convert data out.mcap",
        "convert model.safetensors out.safetensors",
    ],
)
def test_full_disk_gives_one_message_and_status_2(pvrcnn, street, detector, tmp_path, monkeypatch, command):
    from pvrcnn_core.weights.native import save_model

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_bag(Path("run"), make_street_records(street, 1))
    write_rosbags_bag(Path("compressed"), make_street_records(street, 1), "MCAP", "FILE")
    np.save("scan.npy", crop_scan(street)[0])
    save_model(detector.model, Path("model.safetensors"))
    pvrcnn("convert", "run", "data")
    pvrcnn("detect", "scan.npy", "-o", "warm.png")  # fills the kernel and font caches
    names = sorted(os.listdir())
    with limit_file_size(40):
        errors = pvrcnn(*command.split(), status=2).err
    assert re.fullmatch(r"error: .*(File too large|disk I/O error).*\n", errors)
    assert sorted(os.listdir()) == names


def test_full_standard_output_gives_one_message_and_status_2():
    with open("/dev/full", "w") as full_device:
        process = subprocess.run([*COMMAND, "--version"], stdout=full_device, stderr=subprocess.PIPE, check=False)
    assert process.returncode == 2
    assert process.stderr == b"error: [Errno 28] No space left on device\n"


def test_control_characters_in_names_never_reach_the_terminal(pvrcnn, street, detector):
    name = "bad\x1b]0;title\x07\x9b2J\r"
    points, labels = crop_scan(street)
    renamed = LabeledBoxes(labels.boxes, np.array([name, *labels.classes[1:]]), labels.scores)
    topics = [f"/{name}1", f"/{name}2"]
    records = [make_cloud_record(points, FIRST_STAMP, name, topic) for topic in topics]
    write_bag(Path("run"), [*records, make_boxes_record(renamed, FIRST_STAMP, name)])
    np.save(f"{name}.npy", points)
    class_names = f"{detector(points).classes[0]}={name}x"
    outputs = [
        pvrcnn("detect", "run", status=2),
        pvrcnn("detect", "run", "--topic", topics[0], "--target-frame", "map", status=2),
        pvrcnn("detect", f"{name}.npy", "--class-names", class_names, "-o", "out.png"),
        pvrcnn("eval", "run", "--topic", topics[0]),
        pvrcnn("eval", "run", "--truth", "ground_truth", "--detections", "ground_truth", "--report", "r.html"),
    ]
    for output in outputs:
        assert "\\x1b" in output.out + output.err
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", output.out + output.err)


def list_semaphores(process_id):
    """Return the named semaphores that the process has mapped."""
    inodes = {
        int(line.split()[4]) for line in Path(f"/proc/{process_id}/maps").read_text().splitlines() if "/sem." in line
    }
    return [Path(entry.path) for entry in os.scandir("/dev/shm") if entry.inode() in inodes]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_to_the_process_group_leaves_no_file_and_no_semaphore(tmp_path, street, signal_number):
    write_rosbags_bag(tmp_path / "run", make_street_records(street, 200), "MCAP", "FILE")
    with subprocess.Popen(
        [*COMMAND, "detect", "run", "-o", "out", "--json", "--threads", "2"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline().startswith('{"frame"')
        assert len(list(tmp_path.glob("*pvrcnn-*"))) == 2
        semaphores = list_semaphores(process.pid)
        os.killpg(process.pid, signal_number)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal_number
    assert not re.search("leak|Traceback|Exception", errors), errors
    assert not list(tmp_path.glob("*pvrcnn-*"))
    assert not (tmp_path / "out").exists()
    assert not any(path.exists() for path in semaphores)
