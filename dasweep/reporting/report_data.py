"""Computing what the report shows of a task beyond its tables."""

import math

import numpy as np
import pyarrow.compute as pc

from dasweep.data.prepared import PreparedTask
from dasweep.engine.feature_matrix import stack_rows
from dasweep.engine.predictor import TorchPredictor
from dasweep.evaluation.target_metrics import SelectionEvaluation
from dasweep.identifiers import TaskId
from dasweep.preprocessing.fitting import TaskData
from dasweep.registry import load_predictor
from dasweep.reporting.shift_analysis import analyze_shift
from dasweep.selection.result import SelectionResult
from dasweep.storage.parquet import read_table
from dasweep.storage.report_data import TaskReportData
from dasweep.storage.run_directory import RunDirectory

EMBEDDED_ROW_COUNT = 300  # of each domain
COMPONENT_COUNT = 32
MAX_DENSE_FEATURES = 20_000  # a predictor without hidden layers returns its input, made dense


def build_report_data(
    run: RunDirectory,
    data: TaskData,
    prepared: PreparedTask,
    selection: SelectionResult,
    evaluation: SelectionEvaluation,
) -> TaskReportData:
    """Return the report data of a task whose model has been exported to `run`.

    Args:
        run: Holds the task's predictions and weights.
        data: The task's domains, before and after preprocessing.
        prepared: The task's samples.
        selection: The selection behind the exported model.
        evaluation: Its metrics on the target.
    """
    source, source_labels, target, target_indices = prepared.sample_rows(EMBEDDED_ROW_COUNT)
    rows = stack_rows([source, target])
    is_narrow = math.prod(data.preprocessor.shape) <= MAX_DENSE_FEATURES
    components, labels = {}, []
    for trial in selection.baseline_members[:1] + selection.adapted_members[:1]:
        predictor = load_predictor(run.get_weights_path(trial))
        if is_narrow or isinstance(predictor, TorchPredictor):
            components[str(trial)] = _compute_principal_components(predictor.extract_features(rows))
            predicted = selection.records[trial].predicted_labels[-1][target_indices]
            labels.append(np.concatenate([source_labels, predicted]))
    classes = evaluation.delivered.classes if evaluation.delivered else prepared.classes
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    source_counts = np.bincount(data.source.labels.codes, minlength=len(prepared.classes))
    predicted_counts = _count_predictions(run, selection.members[0].task, prepared)
    return TaskReportData(
        classes=list(map(str, classes)),
        trials=list(components),
        counts=np.array([source_counts, predicted_counts]),
        confusion=evaluation.delivered.confusion if evaluation.delivered else confusion,
        features=np.array(list(components.values()), np.float32),
        codes=np.array(labels, np.int64),
        source_rows=len(source_labels),
        baseline_trials=list(map(str, selection.baseline_members[:1])),
        shift=analyze_shift(data),
    )


def _count_predictions(run: RunDirectory, task: TaskId, prepared: PreparedTask) -> list[int]:
    predictions = read_table(run.get_predictions_path(task), ["predicted"])[0]
    counts = {item["values"]: item["counts"] for item in pc.value_counts(predictions).to_pylist()}
    return [counts.get(name, 0) for name in prepared.classes]


def _compute_principal_components(features: np.ndarray) -> np.ndarray:
    """Return `[row, COMPONENT_COUNT]`, padded with zeros if `features` has a lower rank."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    features = np.nan_to_num(features.reshape(len(features), -1), posinf=0, neginf=0)
    component_count = min(COMPONENT_COUNT, *features.shape)
    centered = features - features.mean(0)
    vectors, values, _ = randomized_svd(centered, component_count, n_iter=2, random_state=0)
    return np.pad(vectors * values, [(0, 0), (0, COMPONENT_COUNT - component_count)])
