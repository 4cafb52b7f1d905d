"""TensorBoard event files. A trial that runs again replaces its curves."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from dasweep.storage.io import get_resource_directory, read_json
from dasweep.storage.remote_path import download, get_local_path, upload

TRAINING_SUFFIX, SCORES_SUFFIX, LAYOUT_SUFFIX = ".training", ".scores", ".layout"
UPLOAD_SECONDS = 30  # between the uploads of a running trial's curves, in a run at a URL


class EventWriter:
    """Writes an event file to `directory`, in place of any with `suffix`. It is a context manager.

    `SummaryWriter` writes in a thread, which dies with a traceback when the disk is full.
    """

    def __init__(self, directory: Path, suffix: str) -> None:
        for path in _find_event_files(directory, suffix):
            path.unlink(missing_ok=True)
        directory.mkdir(parents=True, exist_ok=True)
        self._path = directory / f"events.out.tfevents.{time.time():.6f}{suffix}"
        self._upload_time = time.monotonic()
        self._write_event(file_version="brain.Event:2")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if not exception_type:
            upload(self._path)

    def add_summary(self, summary: Summary, step: int = 0) -> None:
        """Add `summary` at `step`, and make it visible to a running TensorBoard."""
        self._write_event(summary=summary, step=step)
        if time.monotonic() - self._upload_time > UPLOAD_SECONDS:
            upload(self._path)
            self._upload_time = time.monotonic()

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Add `values`, by tag, at `step`."""
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self.add_summary(Summary(value=scalars), step)

    def add_images(self, step: int, tag: str, images: np.ndarray) -> None:
        """Add a grid of `images`, bytes of shape `[row, y, x, channel]`, as `tag` at `step`."""
        from torch.utils.tensorboard.summary import image  # reading curves needs no PyTorch

        self.add_summary(image(tag, images, dataformats="NHWC"), step)

    def _write_event(self, **fields: Any) -> None:
        with get_local_path(self._path).open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


class CurveWriter(EventWriter):
    """Writes a trial's training curves to `directory`, and its row `name` of HParams `settings`."""

    def __init__(self, directory: Path, name: str, settings: Mapping[str, Any]) -> None:
        super().__init__(directory, TRAINING_SUFFIX)
        hyperparameters = {
            key: value if isinstance(value, int | float | str) else str(value)
            for key, value in settings.items()
        }
        self.add_summary(hparams_pb(hyperparameters, name))


def write_score_curves(
    directory: Path, steps: Sequence[int], curves: Mapping[str, Iterable[float]]
) -> None:
    """Replace a trial's score curves in `directory`. `curves` has a value for each of `steps`."""
    with EventWriter(directory, SCORES_SUFFIX) as writer:
        for step, *values in zip(steps, *curves.values(), strict=True):
            writer.add_scalars(step, dict(zip(curves, values, strict=True)))


def write_layout(directory: Path) -> None:
    """Write the Custom Scalars layout of dashboards/tensorboard.json to the log `directory`."""
    from torch.utils.tensorboard.summary import custom_scalars

    categories = read_json(get_resource_directory("dashboards") / "tensorboard.json")
    layout = {
        category: {title: ["Multiline", [pattern]] for title, pattern in charts.items()}
        for category, charts in categories.items()
    }
    with EventWriter(directory, LAYOUT_SUFFIX) as writer:
        writer.add_summary(custom_scalars(layout))


def read_training_curves(directory: Path) -> tuple[dict[str, dict[int, float]], dict[str, bytes]]:
    """Return the scalars in `directory` by tag and step, and the last PNG image of each tag."""
    scalars: dict[str, dict[int, float]] = {}
    images = {}
    for path in _find_event_files(directory, TRAINING_SUFFIX):
        for event in LegacyEventFileLoader(str(download(path))).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars.setdefault(value.tag, {})[event.step] = value.simple_value
                elif value.HasField("image"):
                    images[value.tag] = value.image.encoded_image_string
    return scalars, images


def _find_event_files(directory: Path, suffix: str) -> list[Path]:
    return sorted(directory.glob(f"events.out.tfevents*{suffix}"))
