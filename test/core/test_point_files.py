import contextlib
import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pvrcnn_core.formats.numpy_files import read_npz
from pvrcnn_core.formats.pcd import write_pcd
from pvrcnn_core.formats.point_files import read_cloud, select_point_files
from pvrcnn_core.geometry.point_cloud import PointCloud

RECORD = np.dtype([("x", "<f4"), ("a", "u1", 3), ("y", "<f8"), ("z", "<f4"), ("b", "u1", 10), ("intensity", "<u2")])
POINTS = np.float32([[1, 2, 3, 4], [-5.5, 6, 7, 300], [np.nan, 0, 0, 0]])
FIELD_NAMES = ("x", "y", "z", "intensity")
UTM_OFFSET = np.array([500_000, 5_400_000, 300])


def read_array(path, *arguments):
    return read_cloud(path, *arguments).to_array()


def make_pcd(encoding):
    header = (
        "# .PCD v0.7\nFIELDS x _ y z _ intensity\nSIZE 4 1 8 4 1 2\nTYPE F U F "
        "F U U\nCOUNT 1 3 1 1 10 1\nWIDTH 3\nHEIGHT 1\nPOINTS 3\n"
    )
    records = np.zeros(3, RECORD)
    for column, name in enumerate(FIELD_NAMES):
        records[name] = POINTS[:, column]
    data = b"".join(records[name].tobytes() for name in FIELD_NAMES)
    literal_runs = [data[start : start + 32] for start in range(0, len(data), 32)]
    compressed = b"".join(bytes([len(run) - 1]) + run for run in literal_runs)
    bodies = {
        "ascii": b"1 2 3 4\n-5.5 6 7 300\nnan 0 0 0\n",
        "binary": records.tobytes() + bytes(99),
        "binary_compressed": np.uint32([len(compressed), len(data)]).tobytes() + compressed,
    }
    return f"{header}DATA {encoding}\n".encode() + bodies[encoding]


def make_zero_pcd(point_count, padding_size):
    """Return a valid compressed PCD of zeros: one literal byte, then back references to it."""
    size = point_count * (12 + padding_size)
    reference_count, remainder = divmod(size - 1, 264)
    compressed = b"\0\0" + b"\xe0\xff\0" * reference_count + b"\0\0" * remainder
    header = f"FIELDS x y z a\nSIZE 4 4 4 1\nTYPE F F F U\nCOUNT 1 1 1 {padding_size}\nPOINTS {point_count}\n"
    return f"{header}DATA binary_compressed\n".encode() + np.uint32([len(compressed), size]).tobytes() + compressed


def make_ply(encoding, trailing_header="", trailing_data=b""):
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", "scalar_Intensity"))
    header = f"ply\nformat {encoding} 1.0\nelement vertex 2\n{properties}{trailing_header}end_header\n"
    bodies = {
        "ascii": b"1 2 3 4\n-5.5 6 7 300\n",
        "binary_little_endian": POINTS[:2].astype("<f4").tobytes(),
        "binary_big_endian": POINTS[:2].astype(">f4").tobytes(),
    }
    return header.encode() + bodies[encoding] + trailing_data


@pytest.mark.parametrize(
    "content",
    [
        make_pcd("ascii"),
        make_pcd("binary"),
        make_pcd("binary_compressed"),
        b"\xef\xbb\xbf\r\n" + make_pcd("ascii").lower().replace(b" ", b" \t").replace(b"\n", b" \r\n\r\n"),
        b"FIELDS x y z _ i\nSIZE 4 4 4 4 4\nTYPE F F F F F\nWIDTH 3\nDATA ascii\n"
        b"1 2 3 9 4\n-5.5 6 7 9 300\nnan 0 0 9 0",
    ],
    ids=["ascii", "binary", "compressed", "windows_text", "ascii_with_padding_values"],
)
def test_pcd_with_padding_gives_its_points(tmp_path, content):
    (tmp_path / "a.PCD").write_bytes(content)
    np.testing.assert_array_equal(read_array(tmp_path / "a.PCD"), POINTS)


def test_pcd_with_back_references_is_decompressed(tmp_path):
    (tmp_path / "a.pcd").write_bytes(make_zero_pcd(100, 4))
    np.testing.assert_array_equal(read_array(tmp_path / "a.pcd"), np.zeros((100, 4)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pcd", make_pcd("binary")[:-110], "cut short"),
        ("a.pcd", make_pcd("binary_compressed")[:-3], "cut short"),
        ("a.pcd", make_pcd("ascii")[:-10], "declares 3 lines"),
        ("a.pcd", make_pcd("binary").replace(b"FIELDS x", b"FIELDS u"), "no field 'x'"),
        ("a.pcd", make_pcd("binary").replace(b"POINTS 3", b"POINTS 9000000000"), "limit is"),
        ("a.pcd", make_pcd("binary").replace(b"POINTS", b"VIEWPOINT nan 0 0 1 0 0 0\nPOINTS"), "finite"),
        ("a.pcd", b"<html>", "no FIELDS"),
        ("a.ply", make_ply("binary_little_endian")[:-5], "cut short"),
        ("a.ply", make_ply("ascii")[:-13], "cut short"),
        ("a.ply", make_ply("ascii").replace(b"vertex 2", b"vertex 9000000000"), "limit is"),
        ("a.las", b"<html>", "cannot read"),
        ("a.csv", b"lat,lon,alt\n1,2,3\n", "columns named x, y and z"),
        ("a.csv", b"x,y,z\n1,2,3\n1,two,3\n", "line 3: expected a number, not 'two'"),
        ("a.csv", b"x,y,z\n1,5,2,5,3,5\n", "line 2: expected 3 values, not 6"),
        ("a.csv", b"x,y,z\n#DIV/0!,2,3\n", "line 2: expected a number"),
        ("a.csv", b"x (deg),y,z\n1,2,3\n", "is in 'deg'"),
        ("a.csv", "x,y,z\n1,2,3\n".encode("utf-16"), "save it as UTF-8"),
        ("a.e57", b"", "point files end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize("offset", [np.array([70, 0, 1.4]), UTM_OFFSET])
def test_world_frame_pcd_has_its_viewpoint_as_sensor_origin(tmp_path, street, offset):
    fields = {"intensity": street.points[:, 3], "ring": np.arange(len(street.points), dtype=np.uint16)}
    write_pcd(tmp_path / "a.pcd", PointCloud(street.points[:, :3] + offset, fields, sensor_origins=offset[None]))
    cloud = read_cloud(tmp_path / "a.pcd")
    np.testing.assert_array_equal(cloud.sensor_origins, [offset])
    np.testing.assert_allclose(cloud.positions - offset, street.points[:, :3], atol=1e-4)
    np.testing.assert_array_equal(cloud.fields["ring"], fields["ring"])


def test_sensor_frame_pcd_with_a_pose_in_viewpoint_keeps_the_origin(tmp_path, street):
    write_pcd(tmp_path / "a.pcd", PointCloud(street.points[:, :3], sensor_origins=np.array([[70.0, 0, 0]])))
    assert not read_cloud(tmp_path / "a.pcd").center.any()


def test_map_coordinates_keep_their_precision_and_take_a_sensor_position(tmp_path, street):
    np.save(tmp_path / "a.npy", street.points[:, :3] + UTM_OFFSET)
    cloud = read_cloud(tmp_path / "a.npy", sensor_position=UTM_OFFSET)
    np.testing.assert_allclose(cloud.positions - cloud.center, street.points[:, :3], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "point_count", "median_intensity"),
    [
        ("hesai_pandar64_compressed.pcd", 77547, 47),
        ("livox_xyz.pcd", 136269, 0),
        ("nuscenes_sweep.pcd.bin", 34688, 12),
        ("robosense_ascii.pcd", 25404, 50),
        ("velodyne_vlp16.pcd", 26926, 11),
    ],
)
def test_real_sensor_file_has_the_expected_points(shared, name, point_count, median_intensity):
    points = read_array(shared / "data/sensor_files" / name)
    assert (len(points), np.nanmedian(points[:, 3])) == (point_count, median_intensity)
    assert np.nanmax(np.abs(points[:, :3])) < 1000
    assert 1 < np.nanmedian(np.linalg.norm(points[:, :3], axis=1)) < 50


@pytest.mark.parametrize(
    ("name", "point_count"),
    [("ascii_with_underscore.pcd", 213), ("small_gicp_source.ply", 69792), ("test_tree.las", 11631)],
)
def test_file_of_another_tool_has_the_expected_point_count(shared, name, point_count):
    assert len(read_cloud(shared / "inputs" / name)) == point_count


@pytest.mark.parametrize("column_count", [3, 4, 5, 6, 7, 8, 9, 12])
@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_bin_layout_is_inferred(tmp_path, street, rng, column_count, dtype, is_shuffled):
    points = (rng.permutation(street.points) if is_shuffled else street.points)[:22_680]  # a multiple of most counts
    extra_columns = [np.arange(len(points)) % 32, np.zeros(len(points)), *rng.random((6, len(points)))]
    np.column_stack([points, *extra_columns])[:, :column_count].astype(dtype).tofile(tmp_path / "a.bin")
    for stated_count in (None, column_count):
        cloud = read_cloud(tmp_path / "a.bin", stated_count)
        np.testing.assert_array_equal(cloud.positions, points[:, :3])
        assert len(cloud.fields) == column_count - 3


@pytest.mark.parametrize("kind", ["rounded", "noisy", "map"])
def test_float64_bin_with_any_mantissa_gives_its_points(tmp_path, street, rng, kind):
    table = street.points.astype(np.float16).astype(np.float64)
    table[:, :3] += {"rounded": 0, "noisy": rng.normal(0, 0.01, (len(table), 3)), "map": UTM_OFFSET}[kind]
    table.tofile(tmp_path / "a.bin")
    np.testing.assert_allclose(read_cloud(tmp_path / "a.bin").positions, table[:, :3], rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
@pytest.mark.parametrize("row_count", [12, 1200])
def test_ambiguous_bin_is_read_once_its_advice_is_followed(tmp_path, rng, dtype, row_count):
    table = rng.normal(size=(row_count, 5)).astype(dtype)
    table.tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"--columns.* 5 "):
        read_cloud(tmp_path / "a.bin")
    np.testing.assert_allclose(read_array(tmp_path / "a.bin", 5), table[:, :4], rtol=1e-6)


def test_truncated_bin_and_contradicted_column_count_are_refused(tmp_path, street):
    street.points[:6000].ravel()[:-15].tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="cut short"):
        read_cloud(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="rows of 4, not 5"):
        read_cloud(tmp_path / "a.bin", 5)


@pytest.mark.parametrize("dtype", ["<i4", ">f4"])
def test_bin_of_another_number_type_is_refused(tmp_path, street, dtype):
    (street.points[:6000] * 1000).astype(dtype).tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"save the points as \.npy"):
        read_cloud(tmp_path / "a.bin", 4)


def test_huge_bin_is_refused_unread(tmp_path):
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(ValueError, match="limit is"):
        read_cloud(tmp_path / "a.bin")


@pytest.mark.parametrize(
    "reshape",
    [
        pytest.param(lambda points: points.ravel(), id="flat"),
        pytest.param(lambda points: points.reshape(-1, 1), id="one_column"),
        pytest.param(lambda points: points.T, id="transposed"),
        pytest.param(lambda points: points[None], id="batch_of_one"),
        pytest.param(lambda points: points.reshape(16, -1, 4), id="organized"),
        pytest.param(lambda points: points.T.reshape(4, 16, -1), id="channels_first"),
        pytest.param(lambda points: np.asfortranarray(points, ">f8"), id="big_endian_fortran"),
        pytest.param(lambda points: np.rec.fromarrays(points.T[::-1], names="Intensity,Z,Y,X"), id="structured"),
        pytest.param(lambda points: np.rec.fromarrays(points.T, names=FIELD_NAMES).reshape(16, -1), id="structured_2d"),
    ],
)
def test_npy_of_any_common_shape_gives_its_points(tmp_path, street, reshape):
    points = street.points[:16_000]
    np.save(tmp_path / "a.npy", reshape(points))
    np.testing.assert_array_equal(read_array(tmp_path / "a.npy"), points)


@pytest.mark.parametrize("shape", [(100, 2), (64, 1024), (64, 64, 64), ()])
def test_npy_without_a_channel_axis_is_refused(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.ones(shape, np.float32))
    with pytest.raises(ValueError, match="no axis of x, y, z"):
        read_cloud(tmp_path / "a.npy")


def test_unnamed_columns_take_the_given_field_names(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6.0)[None])
    fields = read_cloud(tmp_path / "a.npy", field_names=("intensity", "elongation")).fields
    assert {name: values.item() for name, values in fields.items()} == {"intensity": 3, "elongation": 4, "column_6": 5}


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_gives_its_points(tmp_path, encoding):
    (tmp_path / "a.ply").write_bytes(make_ply(encoding))
    np.testing.assert_array_equal(read_array(tmp_path / "a.ply"), POINTS[:2])


def test_ply_of_pcl_has_its_camera_as_sensor_origin(tmp_path):
    header = "element face 0\nelement camera 1\n" + "".join(f"property float view_p{axis}\n" for axis in "xyz")
    (tmp_path / "a.ply").write_bytes(make_ply("binary_little_endian", header, np.float32([0, 2, 3]).tobytes()))
    assert read_cloud(tmp_path / "a.ply").center.tolist() == [0, 2, 3]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_gives_scaled_positions_and_intensity(tmp_path, name):
    import laspy

    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets = UTM_OFFSET.astype(float)
    content = laspy.LasData(header)
    content.xyz = POINTS[:2, :3] + UTM_OFFSET
    content.intensity = POINTS[:2, 3].astype(np.uint16)
    content.write(tmp_path / name)
    cloud = read_cloud(tmp_path / name)
    np.testing.assert_allclose(cloud.positions - UTM_OFFSET, POINTS[:2, :3], atol=1e-6)
    assert cloud.fields["intensity"].tolist() == [4, 300]
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(ValueError, match="cannot read"):
        read_cloud(tmp_path / name)


def test_missing_library_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(ValueError, match="pip install laspy"):
        read_cloud(tmp_path / "a.las")


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,intensity\n1,2,3,4\n-5.5,6,7,300\n",
        "1 2 3 4\n-5.5\t6  7 300",
        "1,2,3,4\n-5.5,6,7,300\n",
        "# x y z intensity\n1 2 3 4\n-5.5 6 7 300\n",
        "\ufeffScan 12;;;\r\n\r\nX;Y;Z;Intensity;\r\n1;2;3;4;\r\n;;;;\r\n-5,5;6;7;300;\r\n",
        "//X,Y,Z,Scalar_Intensity\n2\n1,2,3,4\n-5.5,6,7,300\n",
        '"intensity","Points:0","Points:1","Points:2"\n4,1,2,3\n300,-5.5,6,7\n',
        ',name,z,y,x,reflectivity\n0,"a, b",3,2,1,4\n1,,7,6,-5.5,300\n',
        "X1 (mm)\tY1 (mm)\tZ1 (mm)\tSIGNAL (photons)\n1000\t2000\t3000\t4\n-5500\t6000\t7000\t300\n",
    ],
)
def test_csv_as_tools_save_it_gives_its_points(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(read_array(tmp_path / "a.csv"), POINTS[:2])


def test_csv_files_count_as_clouds_only_where_no_other_does(tmp_path):
    poses, scan, hidden, notes = (tmp_path / name for name in ("poses.csv", "a.PLY", "._a.pcd", "notes.txt"))
    assert select_point_files([poses, scan, hidden, notes]) == [scan]
    assert select_point_files([poses, hidden, notes]) == [poses]


@given(
    st.sampled_from(["ascii.pcd", "binary.pcd", "binary_compressed.pcd", "a.npy", "a.bin", "a.csv", "ascii.ply"]),
    st.lists(
        st.tuples(
            st.integers(0, 250),
            st.integers(0, 3),
            st.binary(max_size=4) | st.sampled_from([b"-1", b"0", b" ", b"\n", b"99999"]),
        ),
        max_size=4,
    ),
)
@example("a.npy", [(25, 0, b"#")])
def test_fuzzed_file_gives_points_or_a_value_error(tmp_path, name, edits):
    path = tmp_path / name
    np.save(npy := io.BytesIO(), POINTS)
    originals = {".npy": npy.getvalue(), ".bin": POINTS.tobytes(), ".csv": b"x,y,z\n1,2,3\n", ".ply": make_ply("ascii")}
    content = bytearray(originals.get(path.suffix) or make_pcd(path.stem))
    for start, length, replacement in edits:
        content[start : start + length] = replacement
    path.write_bytes(content)
    with contextlib.suppress(ValueError):
        assert read_array(path).shape[1] == 4


def test_npz_gives_its_arrays(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", points=POINTS, classes=["Car"])
    arrays = read_npz(tmp_path / "a.npz")
    np.testing.assert_array_equal(arrays["points"], POINTS)
    assert arrays["classes"].tolist() == ["Car"]


def test_decompression_bombs_are_refused_under_a_memory_cap_without_torch(tmp_path):
    (tmp_path / "bomb.pcd").write_bytes(make_zero_pcd(1_000_000, 500))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (300 << 20,)})
    for name, megabyte_count in (("bomb.npz", 300), ("overstated.npz", 0)):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a.npy", "w") as file:
            file.writelines([header.getvalue(), *[bytes(1 << 20)] * megabyte_count])
    script = """
import resource, sys
from pathlib import Path
import pvrcnn_core.datasets.labeled, pvrcnn_core.formats.lzf
from pvrcnn_core.formats.numpy_files import read_npz
from pvrcnn_core.formats.point_files import read_cloud
assert "torch" not in sys.modules
limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (100 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        (read_npz if path.suffix == ".npz" else read_cloud)(path)
    except ValueError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True, text=True).stdout
    npz_error, pcd_error, overstated_error = output.splitlines()
    assert "the limit is" in npz_error
    assert "the limit is" in pcd_error
    assert "declares shape" in overstated_error
