"""The delivered model: a preprocessor and an ensemble of predictors. It saves and loads as data."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.in_memory import iterate_chunks
from dasweep.data.types import Chunk
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.networks import custom
from dasweep.engine.predictor import Predictor, TorchPredictor, predict_members
from dasweep.ensemble import Ensemble
from dasweep.errors import BadInput
from dasweep.preprocessing import (
    Preprocessor,
    TabularPreprocessor,
    export_preprocessor,
    restore_preprocessor,
)
from dasweep.preprocessing.device import select_device
from dasweep.registry import restore_predictor
from dasweep.storage.integrity import compute_file_digest
from dasweep.storage.io import write_atomically, write_json
from dasweep.storage.remote_path import parse_path
from dasweep.storage.run_directory import DESCRIPTION_FILE, WEIGHTS_FILE

MODEL_FORMAT = 2  # format 1 has no checksum, read options or number formats


@dataclass(frozen=True, repr=False)
class Model:
    """A trained classifier of raw data.

    Args:
        classes: As the source spells them.
        preprocessor: Maps raw data to rows.
        members: The predictors, by trial name.
        ensemble: Combines the members' probabilities.
        read_options: How its data files are read. `label` names the column that it predicts.
    """

    classes: Sequence[Any]
    preprocessor: Preprocessor
    members: Mapping[str, Predictor]
    ensemble: Ensemble
    read_options: ReadOptions = ReadOptions()

    @property
    def label(self) -> str:
        """The name of the column that the model predicts."""
        return self.read_options.label

    def predict(self, data: Any) -> np.ndarray:
        """Return the class of each row of `data`.

        `data` is a path, a data frame, a dict of columns, an array, a sparse matrix, or a list of
        records, texts or images.
        """
        return np.array(self.classes)[self.ensemble.predict_labels(self.predict_proba(data))]

    def predict_proba(self, data: Any) -> np.ndarray:
        """Return `[row, class]` for `data` (see `predict`), in the order of `classes`."""
        parts = [probabilities for _, probabilities in self.predict_chunks(self.read_chunks(data))]
        return np.concatenate([np.zeros((0, len(self.classes)), np.float32), *parts])

    def read_chunks(self, data: Any, **overrides: Any) -> Iterator[Chunk]:
        """Yield `data` (see `predict`) with its labels, if any, read as the training data was.

        `overrides` replace fields of `read_options`.
        """
        options, text_column = self.read_options, "text"
        if isinstance(self.preprocessor, TabularPreprocessor):
            # Each column's number format holds this option, for the type of file that needed it.
            options = replace(options, decimal=None)
            text_column = next(iter(self.preprocessor.texts), text_column)
        return iterate_chunks(data, replace(options, **overrides), text_column)

    def predict_chunks(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield each of `chunks` with its probabilities, `[row, class]`."""
        return (
            (chunk, self.predict_preprocessed(self.preprocessor(chunk.content))) for chunk in chunks
        )

    def predict_preprocessed(self, rows: FeatureMatrix) -> np.ndarray:
        """Return `[row, class]` for the preprocessed `rows`, computed on a GPU if there is one."""
        outputs = predict_members(self.members.values(), rows, torch.device(select_device()))
        return self.ensemble.combine(dict(zip(self.members, outputs, strict=True)))

    def __repr__(self) -> str:
        return f"<dasweep.Model: {len(self.classes)} classes, {len(self.members)} member(s)>"

    def save(self, directory: str | Path) -> None:
        """Write the model into `directory`, as JSON and safetensors."""
        members: dict[str, Any] = {}
        arrays: dict[str, np.ndarray] = {}
        for trial, member in self.members.items():
            members[trial], member_arrays = member.export()
            arrays |= {f"{trial}/{name}": array for name, array in member_arrays.items()}
        weights = safetensors.numpy.save(arrays)
        description = {
            "format": MODEL_FORMAT,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "read_options": asdict(self.read_options),
            "classes": list(self.classes),
            "members": members,
            "ensemble": asdict(self.ensemble),
            "features": export_preprocessor(self.preprocessor),
        }
        directory = parse_path(directory)
        write_atomically(directory / WEIGHTS_FILE, weights)
        write_json(directory / DESCRIPTION_FILE, description)

    @classmethod
    def load(cls, path: str | Path, networks: Sequence[str | type] = ()) -> Model:
        """Load the model in `path`, which may be a URL: a model's directory, or a one-task run.

        `networks` names each custom network that the model uses, by class or import path.
        """
        path = parse_path(path)
        patterns = DESCRIPTION_FILE, f"models/*/{DESCRIPTION_FILE}"
        matches = [match for pattern in patterns for match in path.glob(pattern)]
        if len(matches) != 1:
            error = "several models" if matches else f"no model ({DESCRIPTION_FILE})"
            raise BadInput(f"{path} holds {error}. A run keeps each in models/<task>")
        try:
            return cls._read(matches[0], networks)
        except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            raise BadInput(f"{matches[0]} describes a damaged model: {error!r}") from None

    @classmethod
    def _read(cls, description_path: Path, networks: Sequence[str | type]) -> Model:
        stored = json.loads(description_path.read_bytes())
        if stored["format"] not in range(1, MODEL_FORMAT + 1):
            raise BadInput(
                f"{description_path.parent} holds a model of format {stored['format']}: "
                "upgrade dasweep"
            )
        expected_digest = stored["weights_sha256"] if stored["format"] > 1 else None
        weights = _read_weights(description_path.with_name(WEIGHTS_FILE), expected_digest)
        arrays: dict[str, dict[str, np.ndarray]] = {trial: {} for trial in stored["members"]}
        for key, array in weights.items():
            trial, name = key.rsplit("/", 1)
            arrays[trial][name] = array
        members = {k: restore_predictor(v, arrays[k]) for k, v in stored["members"].items()}
        names = {m.settings.name for m in members.values() if isinstance(m, TorchPredictor)}
        custom.register_trusted_networks(names, networks)
        ensemble = Ensemble(**stored.get("ensemble", {"weights": dict.fromkeys(members, 1.0)}))
        preprocessor = restore_preprocessor(stored["features"])
        options = stored["read_options"] if stored["format"] > 1 else {"label": stored["label"]}
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        return cls(
            stored["classes"],
            preprocessor,
            members,
            ensemble,
            ReadOptions(**options),
        )


def _read_weights(path: Path, expected_digest: str | None) -> dict[str, np.ndarray]:
    try:
        if expected_digest not in (None, compute_file_digest(path)):
            raise ValueError("its checksum is wrong")
        return safetensors.numpy.load_file(path)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise BadInput(f"{path} is part of a damaged model: {error}") from None
