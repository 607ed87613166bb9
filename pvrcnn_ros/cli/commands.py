"""The `pvrcnn` command. Each subcommand imports its implementation only when it runs, so that --help is fast."""

from typing import Annotated

import typer

from .bench import benchmark_detector
from .convert import convert_data
from .demo import run_demo_command
from .detect import detect_objects
from .evaluate import evaluate_detections
from .terminal import print_result
from .train import pack_dataset, train_model

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_result(f"pvrcnn {version('pvrcnn_ros')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """3D boxes from LiDAR clouds with PV-RCNN."""


app.command("detect")(detect_objects)
app.command("eval")(evaluate_detections)
app.command("train")(train_model)
app.command("pack")(pack_dataset)
app.command("convert")(convert_data)
app.command("bench")(benchmark_detector)
app.command("demo")(run_demo_command)
