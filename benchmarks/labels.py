"""Accuracy, Brier score and interval coverage with 10, 30 and 100 suggested target labels.

python -m benchmarks.labels RUNS [--collection shift_suite] [--draws 10] [--plot FILE.png]

RUNS keeps a run of `dasweep adapt` for each task, and those that are missing are trained. Every
figure is measured on the rows that were not labeled. dasweep suggests uncertain rows, which would
leave it an easier test set, so they are left out of scikit-learn's test set too.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import scale

from benchmarks.competitors import build_sklearn_models, extract_features
from benchmarks.datasets import COLLECTIONS, BenchmarkTask
from benchmarks.stored_runs import StoredRun, prepare_stored_task, run_adapt
from dasweep.config.loader import read_sweep
from dasweep.evaluation.metrics import compute_wilson_interval
from dasweep.refinement.candidates import list_baselines, list_candidates
from dasweep.refinement.embedding import TargetEmbedding
from dasweep.refinement.estimation import estimate_performance
from dasweep.refinement.fitting import CandidateOutputs, RefinementProblem
from dasweep.refinement.sampling import draw_design
from dasweep.storage.run_directory import RunDirectory

LABEL_COUNTS = (10, 30, 100)
TARGET_ROW_WEIGHT = 10  # for scikit-learn, beside 1 for a source row
BOUND_TOLERANCE = 1e-9  # the gain can equal a bound of its interval
MAX_LOSS = 0.03  # below scikit-learn without target labels

type Result = dict[str, Any]


def load_problem(directory: Path) -> RefinementProblem:
    """Return the problem of the run in `directory` in which every target row is labeled."""
    stored, sweep = StoredRun.load(directory), read_sweep(str(RunDirectory(directory).spec))
    with tempfile.TemporaryDirectory() as temporary_directory:
        prepared = prepare_stored_task(sweep, RunDirectory(Path(temporary_directory)))
        rows, _ = prepared.read_rows(prepared.target.sample_path)
    if rows.shape[0] != len(stored.labels):
        raise ValueError(f"the records in {directory} cover only a sample of the target")
    selection = stored.select(metric=sweep.metric)
    trials = list_candidates(sweep, selection)
    outputs = CandidateOutputs(
        {str(trial): stored.records[trial].probabilities for trial in trials},
        TargetEmbedding.fit(rows).transform(rows),
    )
    return RefinementProblem(
        sample=outputs,
        labeled=outputs,
        labels=stored.labels,
        label_free_ensemble=selection.delivered_ensemble,
        baselines=list_baselines(sweep, selection, trials),
        source_prior=prepared.source_prior,
        metric=sweep.metric,
    )


def score_probabilities(probabilities: np.ndarray, labels: np.ndarray) -> Result:
    """Return the accuracy and the Brier score of `probabilities` for the class indices `labels`."""
    one_hot = labels[:, None] == np.arange(probabilities.shape[1])
    brier_score = np.mean(np.square(probabilities - one_hot).sum(1) + (labels < 0))
    return {"accuracy": np.mean(probabilities.argmax(1) == labels), "brier": float(brier_score)}


def measure_task(task: BenchmarkTask, full: RefinementProblem, draw_count: int) -> Iterator[Result]:
    """Yield both libraries' results on `task`, for each label count and `draw_count` draws.

    `full` is its problem in which every target row is labeled.
    """
    baseline = SklearnBaseline(task)
    yield from baseline.measure(np.arange(0), 0)
    outputs, all_rows = full.sample, np.arange(len(full.labels))
    label_free = full.label_free_ensemble.combine(outputs.probabilities)
    yield {"model": "dasweep", "labels": 0} | score_probabilities(label_free, full.labels)
    mean_probabilities = np.mean(list(outputs.probabilities.values()), 0)
    for draw in range(draw_count):
        design = draw_design(all_rows, mean_probabilities, outputs.embeddings, draw)
        for label_count in LABEL_COUNTS:
            design = replace(design, suggested_count=label_count)
            rows = np.sort(design.suggested_rows)
            other_rows = np.setdiff1d(all_rows, rows)
            problem = replace(
                full,
                sample=outputs.take(other_rows),
                labeled=outputs.take(rows),
                labels=full.labels[rows],
            )
            result = _measure_draw(problem, design.compute_weights(rows), full.labels[other_rows])
            yield {"model": "dasweep", "labels": label_count} | result
            yield from baseline.measure(rows, draw)


def _measure_draw(problem: RefinementProblem, weights: np.ndarray, labels: np.ndarray) -> Result:
    model = problem.fit_model(np.arange(len(weights)))
    result = score_probabilities(model.predict_proba(problem.sample), labels)
    if model.baseline:
        baseline = model.baseline.combine(problem.sample.probabilities)
        result["gain"] = result["accuracy"] - score_probabilities(baseline, labels)["accuracy"]
    for name, estimate in estimate_performance(problem, model, weights, len(labels)).items():
        result[f"{name}_coverage"] = float(
            estimate.low - BOUND_TOLERANCE <= result[name] <= estimate.high + BOUND_TOLERANCE
        )
        result[f"{name}_width"] = estimate.high - estimate.low
        result[f"{name}_bias"] = estimate.value - result[name]
    low, high = compute_wilson_interval(result["accuracy"], len(weights))
    return result | {"wilson_width": high - low}


class SklearnBaseline:
    """scikit-learn on the source of `task` plus random labeled rows of its target."""

    def __init__(self, task: BenchmarkTask) -> None:
        features = extract_features(task, uses_target_words=True)
        rows = sparse.vstack(features) if task.modality == "text" else np.vstack(features)
        models = build_sklearn_models(task.modality)
        self.models = {name: (model, rows) for name, model in models.items()}  # with their input
        if task.modality != "text":
            standardized_rows = np.vstack([scale(domain) for domain in features])
            self.models["per_domain"] = models["logistic_regression"], standardized_rows
        self.labels = pd.factorize(pd.concat([task.source.label, task.target.label]).astype(str))[0]
        self.source_count = len(task.source)

    def measure(self, suggested_rows: np.ndarray, seed: int) -> Iterator[Result]:
        """Yield each model's result with as many labels as `suggested_rows`, drawn with `seed`.

        It is scored on the target's rows that are neither labeled nor suggested.
        """
        labels, label_count = self.labels, len(suggested_rows)
        source_rows, target_rows = np.split(np.arange(len(labels)), [self.source_count])
        labeled_rows = np.random.default_rng(seed).permutation(target_rows)[:label_count]
        test_rows = np.setdiff1d(np.delete(target_rows, suggested_rows), labeled_rows)
        training_rows = np.append(source_rows, labeled_rows)
        weights = np.where(training_rows < self.source_count, 1, TARGET_ROW_WEIGHT)
        for name, (model, rows) in self.models.items():
            model.fit(rows[training_rows], labels[training_rows], sample_weight=weights)
            probabilities = np.zeros((len(test_rows), labels.max() + 1))
            probabilities[:, model.classes_] = model.predict_proba(rows[test_rows])
            result = score_probabilities(probabilities, labels[test_rows])
            yield {"model": name, "labels": label_count} | result


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    """Return the means of `results` by task, label count and library.

    scikit-learn gets the better of its models for each task, label count and measure.
    """
    means = results.groupby(["modality", "task", "labels", "model"]).mean()
    is_dasweep = means.index.get_level_values("model") == "dasweep"
    sklearn = means[~is_dasweep].groupby(["modality", "task", "labels"])
    return (
        means[is_dasweep]
        .droplevel("model")
        .assign(sklearn_accuracy=sklearn.accuracy.max(), sklearn_brier=sklearn.brier.min())
    )


def print_summary(means: pd.DataFrame) -> None:
    """Print the tables of `means`, which `summarize_results` returned, in %."""
    accuracies = means[["accuracy", "sklearn_accuracy"]].unstack("labels")
    scores = means[["accuracy", "sklearn_accuracy", "brier", "sklearn_brier"]]
    tables = (
        accuracies,
        scores.groupby(["labels", "modality"]).mean(),
        means.groupby("labels").mean().T,
    )
    for table in tables:
        print((100 * table).round(1).to_string(), end="\n\n")
    losses = accuracies.accuracy.lt(accuracies.sklearn_accuracy[0] - MAX_LOSS, axis=0).sum()
    print(
        f"Tasks over {100 * MAX_LOSS:.0f} points below scikit-learn without labels:",
        losses.to_dict(),
    )


def plot_curves(means: pd.DataFrame, path: Path) -> None:
    """Draw both libraries' mean accuracy in `means` against the label count, into `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes, curves = figure.subplots(), 100 * means.groupby("labels").mean()
    names = {
        "accuracy": "dasweep, suggested rows",
        "sklearn_accuracy": "scikit-learn, source and random rows",
    }
    for column, name in names.items():
        axes.plot(curves[column], "o-", label=name)
        for point in curves[column].items():
            axes.annotate(f"{point[1]:.1f}", point, (0, 7), textcoords="offset points", ha="center")
    axes.set(xlabel="Labeled target rows", ylabel="Mean accuracy, %", xticks=curves.index)
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, metavar="RUNS")
    parser.add_argument("--collection", choices=COLLECTIONS, default="shift_suite")
    parser.add_argument("--draws", type=int, default=10, help="of suggested rows, for each task")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    results: list[Result] = []
    for task in COLLECTIONS[options.collection]():
        directory = options.runs / task.family / task.name
        run_adapt(task, directory, [])
        task_results = measure_task(task, load_problem(directory), options.draws)
        names = {"modality": task.modality, "task": f"{task.family}/{task.name}"}
        results += (names | result for result in task_results)
    means = summarize_results(pd.DataFrame(results))
    print_summary(means)
    if options.plot:
        plot_curves(means, options.plot)


if __name__ == "__main__":
    main()
