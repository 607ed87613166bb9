import pytest

from pvrcnn_core.settings import NodeSettings, to_parameter_value


def test_text_and_python_values_give_the_same_settings():
    expected = NodeSettings.from_mapping(
        {
            "score_threshold": 1.0,
            "classes": ["Car"],
            "class_thresholds": {"Car": 0.5},
            "sensor_tilt": (0, 5),
            "tracking": True,
        }
    )
    text_values = {
        "score_threshold": 1,
        "classes": " Car,",
        "class_thresholds": "Car = 0.5",
        "sensor_tilt": "[0, 5]",
        "tracking": "True",
    }
    assert NodeSettings.from_mapping(text_values | {"sensor_height": "Auto", "precision": "AUTO"}) == expected
    assert (
        NodeSettings.from_mapping({name: to_parameter_value(value) for name, value in vars(expected).items()})
        == expected
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"score_treshold": 1}, "nearest is 'score_threshold'"),
        ({"score_threshold": 50}, "between 0 and 1"),
        ({"score_threshold": "nan"}, "must be a number"),
        ({"class_thresholds": "Car:1"}, "Class=value"),
        ({"threads": 1.5}, "whole number"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"body_box": [1, 1, 1, 0, 0, 0]}, "six numbers"),
        ({"reliability": "often"}, "must be one of"),
    ],
)
def test_invalid_value_raises_with_the_cause(values, message):
    with pytest.raises(ValueError, match=message):
        NodeSettings.from_mapping(values)


def test_default_values_round_trip_through_a_mapping():
    assert NodeSettings.from_mapping(vars(NodeSettings())) == NodeSettings()
