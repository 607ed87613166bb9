"""One color for each class, in markers and in plots."""

import colorsys
import zlib

_HUES = {"car": 0.56, "pedestrian": 0.07, "cyclist": 0.33}
_SATURATION = 0.85
_VALUE = 0.95


def get_class_color(name: str) -> tuple[float, float, float]:
    hue = _HUES.get(name.lower(), zlib.crc32(name.encode()) % 360 / 360)
    return colorsys.hsv_to_rgb(hue, _SATURATION, _VALUE)
