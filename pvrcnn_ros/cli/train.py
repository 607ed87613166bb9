"""`pvrcnn train` and `pvrcnn pack`. Heavy modules are imported inside the commands, so that --help loads none."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Overwrite

Data = Annotated[
    list[Path],
    Argument(exists=True, file_okay=False, help="Labelled directories, and directories of .npz scenes or objects"),
]
LabelCheck = Annotated[bool, Option(help="Refuse labels that do not fit their points")]


def train_model(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The run directory; the same command resumes it")],
    preset: Annotated[str, Option(help="`robot`, `open`, `full`, `kitti` or a YAML file")] = "robot",
    weights: Annotated[str | None, Option(help="Fine-tune these: `bundled`, `open`, `kitti` or a file")] = None,
    config: Annotated[str, Option(help="The OpenPCDet model YAML of --weights, if not the one beside it")] = "",
    classes: Annotated[str, Option(help="Learn only these, as `Car,Pedestrian`")] = "",
    steps: Annotated[int | None, Option(min=1, help="The run's length, if not the preset's")] = None,
    minutes: Annotated[float, Option(min=0, help="Save and stop after this long")] = math.inf,
    device: Annotated[str, Option(help="`auto`, `cpu`, `cuda` or `cuda:N`")] = "auto",
    threads: Annotated[int | None, Option(min=1, help="CPU threads, if not torch's default")] = None,
    label_check: LabelCheck = True,
) -> None:
    """Train or fine-tune a model. Start it with torchrun for several GPUs or machines."""
    import torch

    from pvrcnn_core.training.progress import run_with_messages
    from pvrcnn_core.training.run import open_trainer

    from .terminal import print_message, show_progress

    torch.set_num_threads(threads or torch.get_num_threads())
    names = [name.strip() for name in classes.split(",") if name.strip()]
    with (
        open_trainer(
            data,
            output,
            preset=preset,
            weights=weights,
            config=config,
            class_names=names,
            steps=steps,
            device=device,
            check_labels=label_check,
        ) as trainer,
        show_progress("Training", trainer.step_count, len(trainer.history.losses)) as advance,
    ):
        for _ in run_with_messages(trainer, 60 * minutes, print_message):
            advance()


def pack_dataset(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="A new directory")],
    overwrite: Overwrite = False,
    label_check: LabelCheck = True,
) -> None:
    """Compress training data, to carry it to another machine."""
    from pvrcnn_core.training.packing import pack_directories

    from .terminal import print_message

    byte_count = pack_directories(data, output, overwrite=overwrite, check_labels=label_check)
    print_message(f"{byte_count / 1e6:.1f} MB; train on {output}/*")
