"""The options that commands share, with one option for each setting."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pvrcnn_core.settings import NodeSettings, Settings, get_definitions, to_parameter_value

INPUT_PANEL = "Input and output formats"
_COMMON_SETTINGS = ("weights", "device", "score_threshold")

AsJson = Annotated[bool, Option("--json", help="Print JSON")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier run's output")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report")]
Columns = Annotated[
    int | None,
    Option(min=3, help="Values per point in a .bin, if the file does not show it", rich_help_panel=INPUT_PANEL),
]
SensorPosition = Annotated[
    tuple[float, float, float] | None,
    Option(metavar="X Y Z", help="For point files in map coordinates", rich_help_panel=INPUT_PANEL),
]
TfNamespace = Annotated[
    str | None, Option(help="Namespace of a bag's TF topics, if not the cloud topic's", rich_help_panel=INPUT_PANEL)
]


def _make_parameter(name: str, value_type: Any, option: Any) -> inspect.Parameter:
    annotation: Any = Annotated[value_type | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _make_setting_parameter(
    name: str, value_type: Any, default: Any, description: str, *_: object
) -> inspect.Parameter:
    """Values stay text, so that the settings parse and validate them as they do for ROS."""
    if name == "input_topics":
        option = Option("--topic", metavar="NAME", help="A bag's cloud topic; repeat to merge")
        return _make_parameter(name, list[str], option)
    is_detector_setting = any(definition.name == name for definition in get_definitions(Settings))
    panel = None if name in _COMMON_SETTINGS else "Detector" if is_detector_setting else "Frames, fusion and tracking"
    shown_default = bool(panel) and (str(to_parameter_value(default)).lower() or False)
    metavar = None if value_type is bool else "VALUE"
    option = Option(help=description, show_default=shown_default, rich_help_panel=panel, metavar=metavar)
    return _make_parameter(name, bool if value_type is bool else str, option)


def _read_settings_file(path: Path, settings_class: type[Settings], arguments: dict[str, Any]) -> dict[str, Any]:
    from pvrcnn_core.utils.outputs import check_not_input

    from ..parameter_files import read_parameter_file

    for output in filter(None, (arguments.get("output"), arguments.get("report"))):
        if output.is_file():
            check_not_input(output, [path])
    return NodeSettings.from_mapping(read_parameter_file(path)).get_values(settings_class)


def with_settings(settings_class: type[Settings]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Pass the command a `settings_class` as its first argument. An option overrides the parameter file."""
    definitions = get_definitions(settings_class)

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run_command(params_file: Path | None, **arguments: Any) -> None:
            values = {} if params_file is None else _read_settings_file(params_file, settings_class, arguments)
            for definition in definitions:
                if (value := arguments.pop(definition.name)) is not None:
                    values[definition.name] = ",".join(value) if isinstance(value, list) else value
            command(settings_class.from_mapping(values), **arguments)

        parameters = list(inspect.signature(command).parameters.values())[1:]
        parameters += [_make_setting_parameter(*definition) for definition in definitions]
        parameters.append(
            _make_parameter("params_file", Path, Option(metavar="FILE", help="The node's parameter file"))
        )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command
