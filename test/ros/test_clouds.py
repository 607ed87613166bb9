import contextlib
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from pvrcnn_ros.bags.types import get_jazzy_typestore, new_message
from pvrcnn_ros.conversions.clouds import CLOUD_TYPE, decode_cloud, remove_points
from pvrcnn_ros.conversions.interfaces import OPTIONAL_DEFINITIONS
from pvrcnn_ros.conversions.livox import convert_livox_cdr

POINTS = np.float32([[1, 2, 3, 40], [-5.5, 6, 7, 200], [np.nan, 0, 0, 0], [np.inf, 1, 1, 9]])
DATATYPES = {"u1": 2, "u2": 4, "u4": 6, "f4": 7, "f8": 8}
XYZ = [("x", 0, "f4"), ("y", 4, "f4"), ("z", 8, "f4")]
LAYOUTS = {
    "velodyne": (22, [*XYZ, ("intensity", 12, "f4"), ("ring", 16, "u2"), ("time", 18, "f4")]),
    "ouster": (48, [*XYZ, ("intensity", 16, "f4"), ("t", 20, "u4"), ("reflectivity", 24, "u2")]),
    "nebula": (32, [*XYZ, ("intensity", 12, "u1"), ("return_type", 13, "u1")]),
    "shuffled doubles": (31, [("Z", 22, "f8"), ("reflectance", 0, "u2"), ("X", 3, "f8"), ("Y", 12, "f8")]),
}


def add_field(message, name, offset, datatype, count=1):
    message.fields.append(get_jazzy_typestore().types["sensor_msgs/msg/PointField"](name, offset, datatype, count))


def make_cloud(layout="velodyne", order="<", padding=0, source=None):
    """Return POINTS as a 2 x 2 cloud, with their intensity in the field `source`."""
    step, fields = LAYOUTS[layout]
    message = new_message(CLOUD_TYPE)
    message.height = message.width = 2
    message.point_step = step
    message.row_step = 2 * step + padding
    message.data = np.zeros(2 * message.row_step, np.uint8)
    message.is_bigendian = order == ">"
    columns = {"x": 0, "y": 1, "z": 2} | dict.fromkeys([source] if source else ["intensity", "reflectance"], 3)
    for name, offset, dtype in fields:
        add_field(message, name, offset, DATATYPES[dtype])
        if name.lower() in columns:
            view = np.ndarray((2, 2), order + dtype, message.data, offset, (message.row_step, step))
            view.flat = POINTS[:, columns[name.lower()]]
    return message


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("order", "padding"), [("<", 0), (">", 7)])
def test_every_layout_decodes_to_the_same_points(layout, order, padding):
    message = make_cloud(layout, order, padding)
    add_field(message, "future", 900, 99)
    add_field(message, "", 0, 7, 0)
    np.testing.assert_array_equal(decode_cloud(message).to_array(), POINTS)


def test_intensity_is_found_under_other_names():
    np.testing.assert_array_equal(decode_cloud(make_cloud("ouster", source="reflectivity")).to_array(), POINTS)
    np.testing.assert_array_equal(decode_cloud(make_cloud(source="ring"), "ring").to_array(), POINTS)
    with pytest.raises(ValueError, match="no field 'signal'"):
        decode_cloud(make_cloud(), "signal")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fields": []}, "no field 'x'"),
        ({"data": np.zeros(80, np.uint8)}, "cut short"),
        ({"point_step": 10}, "ends beyond"),
        ({"row_step": 3, "data": np.zeros(99, np.uint8)}, "row_step"),
        ({"width": 2**31}, "limit is"),
    ],
)
def test_broken_cloud_raises_with_the_cause(change, message):
    broken = make_cloud()
    vars(broken).update(change)
    with pytest.raises(ValueError, match=message):
        decode_cloud(broken)


def test_real_message_decodes_and_has_ground(shared, detector):
    message = get_jazzy_typestore().deserialize_cdr(
        (shared / "data/sensor_files/pointcloud2_step26.cdr").read_bytes(), CLOUD_TYPE
    )
    cloud = decode_cloud(message)
    assert len(cloud) == message.width * message.height > 0
    assert detector(cloud).ground is not None


SIZES = st.integers(0, 30) | st.sampled_from([2**31, 2**32 - 1])


@given(
    st.tuples(*[SIZES] * 4),
    st.lists(st.tuples(SIZES, st.integers(0, 12)), min_size=4, max_size=4),
    st.binary(max_size=400),
)
def test_fuzzed_clouds_give_points_or_one_error(sizes, fields, data):
    message = new_message(CLOUD_TYPE)
    message.height, message.width, message.point_step, message.row_step = sizes
    message.data = np.frombuffer(data, np.uint8)
    for name, field in zip(["x", "y", "z", "intensity"], fields, strict=True):
        add_field(message, name, *field)
    with contextlib.suppress(ValueError):
        assert len(decode_cloud(message)) == sizes[0] * sizes[1]


def test_decoded_cloud_has_the_header_and_every_field():
    message = make_cloud(source="ring")
    message.header.frame_id = "/lidar"
    message.header.stamp.sec = 7
    cloud = decode_cloud(message)
    assert (cloud.frame_id, cloud.stamp_ns) == ("lidar", 7 * 10**9)
    assert set(cloud.fields) == {"intensity", "ring", "time", "time_offset"}
    np.testing.assert_array_equal(cloud.fields["ring"], POINTS[:, 3])


@pytest.mark.parametrize("row_step", [0, 2, 22, 88, 1000])
def test_wrong_row_step_with_data_of_the_exact_length_is_ignored(row_step):
    message = make_cloud()
    message.row_step = row_step
    np.testing.assert_array_equal(decode_cloud(message).to_array(), POINTS)


@pytest.mark.parametrize(("order", "padding"), [("<", 0), (">", 7)])
def test_removing_points_keeps_an_organized_cloud_organized(order, padding):
    message = remove_points(new_message, make_cloud("ouster", order, padding), np.array([True, False, False, False]))
    expected = POINTS.copy()
    expected[0, :3] = np.nan
    assert (message.height, message.width, message.is_dense, len(message.fields)) == (2, 2, False, 6)
    np.testing.assert_array_equal(decode_cloud(message).to_array(), expected)


@pytest.mark.parametrize("frame_id", ["", "abc", "livox", "livox_frame"])
@pytest.mark.parametrize("point_count", [0, 1, 3])
def test_livox_custom_message_converts_with_times(frame_id, point_count):
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, definition in OPTIONAL_DEFINITIONS["livox_ros_driver2"].items():
        store.register(get_types_from_msg(definition, f"livox_ros_driver2/msg/{name}"))
    rows = [(index * 10**7, index + 1.0, 2.0, 3.0, 200, 16, index) for index in range(point_count)]
    points = [store.types["livox_ros_driver2/msg/CustomPoint"](*row) for row in rows]
    header = store.types["std_msgs/msg/Header"](store.types["builtin_interfaces/msg/Time"](5, 6), frame_id)
    message = store.types["livox_ros_driver2/msg/CustomMsg"](
        header, 5 * 10**9, point_count, 1, np.zeros(3, "u1"), points
    )
    cdr = store.serialize_cdr(message, message.__msgtype__)
    cloud = decode_cloud(convert_livox_cdr(new_message, cdr))
    assert (cloud.frame_id, cloud.stamp_ns) == (frame_id, 5 * 10**9 + 6)
    expected = np.reshape([(*row[1:5], row[0] / 1e9, row[6]) for row in rows], (-1, 6))
    np.testing.assert_allclose(cloud.to_array(["intensity", "time_offset", "line"]), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="invalid Livox CustomMsg"):
        convert_livox_cdr(new_message, cdr[:-3])


def test_conversions_and_the_transform_buffer_load_no_torch_or_numba():
    modules = ["tf_buffer", *(f"conversions.{name}" for name in ("clouds", "detections", "livox", "markers", "tracks"))]
    imports = ", ".join(f"pvrcnn_ros.{name}" for name in modules)
    script = f"import sys, {imports}; sys.exit(bool({{'torch', 'numba', 'rclpy'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
