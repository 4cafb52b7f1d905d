"""Writes a task's delivered model and its predictions."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from dasweep.config.schema import FileDomainConfig, SweepConfig
from dasweep.data.predictions import build_prediction_table, write_predictions
from dasweep.data.read_options import ReadOptions
from dasweep.execution.inference_job import InferenceClient
from dasweep.identifiers import TaskId
from dasweep.model import Model
from dasweep.preprocessing.fitting import TaskData
from dasweep.registry import load_predictor
from dasweep.selection.result import SelectionResult
from dasweep.storage.parquet import read_table
from dasweep.storage.run_directory import RunDirectory


def export_model(
    run: RunDirectory,
    sweep: SweepConfig,
    task: TaskId,
    data: TaskData,
    selection: SelectionResult,
    inference: InferenceClient,
) -> None:
    """Save the delivered model of `selection` in `run`, and predict the target of `task` with it.

    Args:
        run: Holds the members' weights, and receives the model and the predictions.
        sweep: The whole sweep. With one task on the user's files, `predictions.csv` is written too.
        task: The task's name.
        data: The task's preprocessor and rows.
        selection: Has at least one member.
        inference: Runs the members on a worker.
    """
    members = {str(t): load_predictor(run.get_weights_path(t)) for t in selection.members}
    classes, ensemble = data.source.labels.classes, selection.delivered_ensemble
    rows, shape = data.drop_labels(data.target.train), data.preprocessor.shape
    outputs = inference.predict(run, selection.members, rows, shape)
    tables = (
        build_prediction_table(probabilities, classes, ensemble.predict_labels(probabilities))
        for probabilities in map(ensemble.combine, outputs)
    )
    write_predictions(run.get_predictions_path(task), ((None, table) for table in tables))
    model = Model(classes, data.preprocessor, members, ensemble, _select_read_options(sweep, task))
    model.save(run.get_model_directory(task))
    write_predictions_csv(run, sweep, task, data)


def write_predictions_csv(
    run: RunDirectory, sweep: SweepConfig, task: TaskId, data: TaskData
) -> None:
    """Join the predictions in `run` to the columns of `data`, if `task` is all of `sweep`."""
    target = sweep.domains[task.target]
    if sweep.tasks == (task,) and isinstance(target, FileDomainConfig):
        write_predictions(run.predictions_csv, _join_input_columns(run, task, data))


def _select_read_options(sweep: SweepConfig, task: TaskId) -> ReadOptions:
    """New data is read as the target was. The predicted column has the source's name."""
    source_options, target_options = map(sweep.get_read_options, task)
    return replace(target_options, label=source_options.label)


def _join_input_columns(
    run: RunDirectory, task: TaskId, data: TaskData
) -> Iterator[tuple[pa.Table | None, pa.Table]]:
    predictions, start = read_table(run.get_predictions_path(task)).drop_columns("row"), 0
    for chunk in data.original_target.iterate_chunks():
        yield chunk.passthrough_columns, predictions.slice(start, len(chunk.labels))
        start += len(chunk.labels)
