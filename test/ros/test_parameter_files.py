import pytest

from pvrcnn_core.settings import NodeSettings
from pvrcnn_core.utils.files import find_config_file
from pvrcnn_ros.parameter_files import parse_node_arguments, read_parameter_file


def make_section(name, *lines):
    return f"{name}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in lines)


def read_as_node(path, *arguments, namespace="/front"):
    return parse_node_arguments(["--ros-args", "-r", f"__ns:={namespace}", "--params-file", str(path), *arguments])


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="params.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_text


@pytest.fixture(params=["command line", "node"])
def read_settings(request, write_file):
    read_values = read_parameter_file if request.param == "command line" else lambda path: read_as_node(path).settings
    return lambda text: NodeSettings.from_mapping(read_values(write_file(text)))


def test_shipped_file_holds_the_defaults(read_settings):
    assert read_settings(find_config_file("pvrcnn.yaml").read_text()) == NodeSettings()


def test_file_with_bom_crlf_and_nested_namespace_is_read(read_settings):
    text = "\ufeff" + make_section("amcl", "threads: 9")
    text += "front:\n  pvrcnn:\n    ros__parameters:\n      Score_Threshold: 1\n"
    text += "      device:\tCPU\n      use_sim_time: True\n      class_thresholds:\n        Car: 1\n"
    settings = read_settings(text.replace("\n", "\r\n"))
    assert (settings.score_threshold, settings.threads, settings.class_thresholds) == (1.0, 4, {"Car": 1.0})


@pytest.mark.parametrize("section", ["pvrcnn", "/pvrcnn", "/**/pvrcnn", "/*/pvrcnn", "/front/pvrcnn", "/front/**"])
def test_specific_section_overrides_the_wildcard_in_any_order(read_settings, section):
    text = make_section(section, "threads: 2") + make_section("/**", "threads: 3", "tracking: yes")
    assert read_settings(text) == NodeSettings(threads=2, tracking=True)


def test_values_that_rcl_rejects_or_misreads_are_accepted(read_settings):
    text = make_section("pvrcnn", "classes: []", "target_frame:", "sensor_tilt: [1, 0.5]", "score_threshold: 1e-1")
    assert read_settings(text) == NodeSettings(sensor_tilt=(1, 0.5), score_threshold=0.1)


def test_other_nodes_names_under_the_wildcard_are_accepted(read_settings):
    names = ["robot_name", "robot_base_frame", "map_frame", "base_frame_id", "odom_frame_id", "transform_tolerance"]
    names += ["input_topic", "laser_frame", "sensor_frame", "odom_topic", "use_tracking", "config_file", "device_ip"]
    text = make_section("/**", *(f"{name}: x" for name in names), "costmap: {width: 3}", "threads: 2")
    assert read_settings(text) == NodeSettings(threads=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_section("/**", "traking: true"), "nearest is 'tracking'"),
        (make_section("/**", "devcie: cpu"), "nearest is 'device'"),
        (make_section("pvrcnn", "base_frame_id: base"), "nearest is 'base_frame'"),
        ("tracking: true", "no 'ros__parameters'"),
        ("pvrcnn:\n\tros__parameters:\n\t\ttracking: true", "tab"),
    ],
)
def test_broken_file_raises_with_the_cause(read_settings, text, message):
    with pytest.raises(ValueError, match=message):
        read_settings(text)


def test_file_for_two_nodes_gives_each_its_own_and_is_ambiguous_on_the_command_line(write_file):
    path = write_file(make_section("/front/pvrcnn", "threads: 1") + make_section("/rear/pvrcnn", "threads: 2"))
    assert [read_as_node(path, namespace=name).settings for name in ("/front", "/rear", "/")] == [
        {"threads": 1},
        {"threads": 2},
        {},
    ]
    with pytest.raises(ValueError, match="several nodes"):
        read_parameter_file(path)


def test_renamed_node_and_the_command_line_read_its_section(write_file):
    path = write_file(make_section("detector", "threads: 1"))
    assert read_as_node(path, "-r", "__node:=detector").settings == read_parameter_file(path) == {"threads": 1}


def test_later_file_or_argument_replaces_earlier_values(write_file):
    lines = ["score_threshold: 0.9", "class_thresholds: {Cyclist: 1}", "classes: [Car]", "threads: 1"]
    path = write_file(
        make_section("/front/pvrcnn", *lines, "use_sim_time: true", "qos_overrides: {/points: {depth: 1}}")
    )
    later = write_file(
        make_section("/**", "score_threshold: '0.3'", "class_thresholds: Car=0.4", "classes: ''"), "b.yaml"
    )
    arguments = read_as_node(path, "--params-file", str(later), "-p", "threads:=2", "-p", "other:threads:=3")
    expected = NodeSettings(score_threshold=0.3, class_thresholds={"Car": 0.4}, threads=2)
    assert NodeSettings.from_mapping(arguments.settings) == expected
    assert arguments.ros_parameters == {"use_sim_time": True, "qos_overrides./points.depth": 1}
    assert arguments.other_arguments == ["--ros-args", "-r", "__ns:=/front"]
