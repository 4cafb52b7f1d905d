"""Fitting a task's preprocessor, and applying it once to each of the task's splits."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dasweep.data.images import Images
from dasweep.data.labels import MAX_CLASSES, EncodedLabels, find_merged_spellings
from dasweep.data.row_codec import read_row_stream, write_row_stream
from dasweep.data.split import DomainSplits, LabeledSplit, UnlabeledSplit, validate_same_modality
from dasweep.data.table import Table, format_name_list
from dasweep.data.types import Chunk
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.errors import BadInput
from dasweep.preprocessing import Preprocessor
from dasweep.preprocessing.column_types import find_label_copies
from dasweep.preprocessing.config import InputConfig
from dasweep.preprocessing.images import ImageEmbedder, ImagePreprocessor
from dasweep.preprocessing.pretrained import PretrainedEncoder
from dasweep.preprocessing.tabular_fitting import fit_tabular_preprocessor
from dasweep.preprocessing.vectors import VectorPreprocessor

MAX_LISTED_CLASSES = 50


@dataclass(frozen=True)
class TaskData:
    """A task's splits as rows, and the preprocessor that made them.

    Args:
        preprocessor: The fitted preprocessor.
        source: The source's labeled rows, preprocessed.
        target: All of the target's rows, preprocessed, in their order.
        original_source: The rows of `source` as they were read.
        original_target: The rows of `target.train` as they were read.
    """

    preprocessor: Preprocessor
    source: LabeledSplit
    target: DomainSplits
    original_source: LabeledSplit
    original_target: LabeledSplit

    def drop_labels(self, split: LabeledSplit) -> UnlabeledSplit:
        """Return the rows of `split`, one of this task's, without its labels."""
        return UnlabeledSplit(split.metadata, partial(self.iterate_rows, split))

    def iterate_rows(self, split: LabeledSplit) -> Iterator[FeatureMatrix]:
        """Yield the rows of `split`, one of this task's, with the task's feature count."""
        rows = split.iterate_contents()
        # Vectors are not stored again, and a sparse file may be narrower than the task.
        return (
            map(self.preprocessor, rows)
            if isinstance(self.preprocessor, VectorPreprocessor)
            else rows
        )

    def describe(self) -> list[str]:
        """Return the lines that open a launch: rows, what was left out, classes and columns."""
        splits = {"source": self.source, "target": self.target.train, "test": self.target.test}
        lines = [f"{role}: {_describe_rows(split)}" for role, split in splits.items() if split]
        preprocessor = self.preprocessor
        uses_index_zero = any(s.scan_result.uses_index_zero for s in splits.values() if s)
        if isinstance(preprocessor, VectorPreprocessor) and not uses_index_zero:
            preprocessor = VectorPreprocessor(preprocessor.width - 1)  # svmlight counts from 1
        return [*lines, *_describe_classes(self.source), *preprocessor.describe()]


class TaskPreprocessor:
    """Fits a preprocessor to each task, and stores the rows that it gives.

    Args:
        config: The sweep's `input` section.
        rows_directory: Holds preprocessed rows, for this launch only.
        embeddings_directory: Holds an encoder's outputs, from launch to launch.
    """

    def __init__(
        self, config: InputConfig, rows_directory: Path, embeddings_directory: Path
    ) -> None:
        self.config = config
        self.rows_directory, self.embeddings_directory = rows_directory, embeddings_directory
        self._stored_splits: dict[LabeledSplit, list[tuple[Preprocessor, LabeledSplit]]] = {}

    def __call__(self, task_name: str, source: LabeledSplit, target: DomainSplits) -> TaskData:
        """Return the data of the task `task_name`, from its `source` and `target` as read."""
        validate_same_modality([source, target.train, target.evaluation_split])
        _validate_first_labels(source)
        source = source.labeled_rows
        preprocessor = self._fit(task_name, source, target.train)
        transform = partial(self._transform_split, preprocessor)
        source_rows = transform(source)
        target_rows = DomainSplits(transform(target.train), target.test and transform(target.test))
        return TaskData(preprocessor, source_rows, target_rows, source, target.train)

    def _fit(self, task_name: str, source: LabeledSplit, target: LabeledSplit) -> Preprocessor:
        config, content = self.config, source.first_chunk.content
        load_encoder = None
        if config.encoder:
            arguments = config.encoder, isinstance(content, Images), self.embeddings_directory
            load_encoder = partial(PretrainedEncoder.from_name, *arguments)
        if isinstance(content, Table):
            label_copies = find_label_copies(content, source.first_chunk.labels)
            return fit_tabular_preprocessor(
                source.iterate_contents, target.iterate_contents, config, load_encoder, label_copies
            )
        if isinstance(content, Images) and load_encoder:
            return ImageEmbedder(load_encoder())
        if isinstance(content, Images):
            is_gray = config.grey if isinstance(config.grey, bool) else task_name in config.grey
            chunks = itertools.chain(source.iterate_contents(), target.iterate_contents())
            return ImagePreprocessor.fit(chunks, config.size, is_gray)
        if load_encoder:
            raise BadInput(f"input.encoder needs text or images, and {source.name} holds vectors")
        return VectorPreprocessor(max(source.metadata.feature_count, target.metadata.feature_count))

    def _transform_split(self, preprocessor: Preprocessor, split: LabeledSplit) -> LabeledSplit:
        if isinstance(preprocessor, VectorPreprocessor):
            return split
        versions = self._stored_splits.setdefault(split, [])
        for earlier_preprocessor, stored_split in versions:
            if earlier_preprocessor == preprocessor:
                return stored_split
        file_number = sum(map(len, self._stored_splits.values()))
        stored_split = _store_rows(
            split, preprocessor, self.rows_directory / f"{file_number}.arrow"
        )
        versions.append((preprocessor, stored_split))
        return stored_split


def _validate_first_labels(source: LabeledSplit) -> None:
    """Fail early if the first labels of `source` have no class, or too many."""
    content = source.first_chunk.content
    columns = (c.labels for c in source.iterate_chunks() if c.labels.null_count < len(c.labels))
    labels = EncodedLabels.from_columns(
        columns if isinstance(content, Images) else itertools.islice(columns, 1)
    )
    if not 0 < len(labels.classes) <= MAX_CLASSES:
        hint = ""
        if isinstance(content, Table):
            hint = f". Its other columns are {format_name_list(content.names)}"
        elif source.name.endswith(".npy") and not labels.classes:
            stem = Path(source.name).stem
            hint = f". Save them as {stem}.label.npy beside it, or {stem}.NAME.npy for --label NAME"
        raise BadInput(f"{source.name}: {labels.find_training_error()}{hint}")


def _store_rows(split: LabeledSplit, preprocessor: Preprocessor, path: Path) -> LabeledSplit:
    """Write the preprocessed rows of `split` to `path`, and return a split that reads them."""
    annotations = []  # each chunk's labels, notes and count of non-data rows

    def transform_chunks() -> Iterator[FeatureMatrix]:
        for chunk in split.iterate_chunks():
            annotations.append((chunk.labels, chunk.notes, chunk.non_data_row_count))
            yield preprocessor(chunk.content)

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_row_stream(file, transform_chunks())

    def read_chunks() -> Iterator[Chunk]:
        chunks = read_row_stream(path, preprocessor.shape)
        for rows, (labels, notes, non_data_count) in zip(chunks, annotations, strict=True):
            yield Chunk(rows, labels, notes=notes, non_data_row_count=non_data_count)

    return LabeledSplit(split.name, read_chunks, split.groups)


def _describe_rows(split: LabeledSplit) -> str:
    notes = [f"{count:,} {note}" for note, count in split.scan_result.notes.items()]
    return "; ".join([f"{split.metadata.row_count:,} rows", *notes])


def _describe_classes(source: LabeledSplit) -> list[str]:
    classes, codes = source.labels
    row_counts = np.bincount(codes, minlength=len(classes))
    indices = np.arange(len(classes))
    title = f"{len(classes):,} classes"
    if len(classes) > MAX_LISTED_CLASSES:  # mistyped classes are rare, so list the rarest
        indices = np.argsort(row_counts, kind="stable")[:MAX_LISTED_CLASSES]
        title += f", of which the {MAX_LISTED_CLASSES} rarest"
    entries = [f"{str(classes[index])[:30]!r} ({row_counts[index]:,})" for index in indices]
    lines = [f"{title}: {', '.join(entries)}"]
    if spellings := find_merged_spellings(source.scan_result.label_columns, classes):
        lines.append(f"other spellings of those classes: {format_name_list(spellings)}")
    return lines
