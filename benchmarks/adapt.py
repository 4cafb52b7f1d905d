"""`dasweep adapt` with its defaults on real domain shifts, beside scikit-learn and skada.

    python -m benchmarks.adapt DIRECTORY [--only NAME,...] [--seed N] [arguments for adapt]

The runs stay in DIRECTORY. A second call trains only what is missing, and repeats the selection
with the current code, so other arguments for adapt need another DIRECTORY. `--only` takes
collections or families. A `--seed` other than 0 also shuffles the rows, and is compared with seed 0
if DIRECTORY has that.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.competitors import evaluate_competitors
from benchmarks.datasets import COLLECTIONS, BenchmarkTask
from benchmarks.stored_runs import StoredRun, run_adapt
from dasweep.selection.config import DEFAULT_CONFIG
from dasweep.selection.decision import HELPED

DEFAULT_COLLECTIONS = ("shift_suite", "reviews_text", "office_caltech")
HARM_MARGIN, GAIN_MARGIN, LOSS_MARGIN = 3, 3, 1  # in points of accuracy
ALTERNATIVE_VALUES: dict[str, list[Any]] = {
    "dawid_skene_iterations": [0, 1, 10],  # 0 is the unweighted vote
    "vote_weight": [0.15, 1.0],
    "min_classical_trial_count": [sys.maxsize],  # the rule for networks alone
    "max_ensemble_size": [1, 4],
    "min_delivery_margin": [0, 0.03],
}


def iterate_tasks(names: Sequence[str]) -> Iterator[tuple[str, BenchmarkTask]]:
    """Yield each task whose collection or family is in `names`, with its collection."""
    for collection, iterate_collection in COLLECTIONS.items():
        if collection in names or collection == "shift_suite":
            for task in iterate_collection():
                if collection in names or task.family in names:
                    yield collection, task


def evaluate_run(run: StoredRun) -> dict[str, Any]:
    """Return the accuracies and the verdict of `run`. The two "best" use the target's labels."""
    selection = run.select()
    accuracies = {trial: run.compute_accuracy([trial]) for trial in selection.scores}
    baseline_groups = run.values["baseline_groups"]
    return {
        "delivered": run.compute_accuracy(selection.members),
        "fallback": run.compute_accuracy(selection.baseline_members),
        "best unadapted": max(a for t, a in accuracies.items() if t.group in baseline_groups),
        "best trial": max(accuracies.values()),
        **{
            group: accuracies[trial]
            for group, trial in selection.best_trials.items()
            if group in ("source_only", "cuda", "vada", "dirt_t")
        },
        "cpu seconds": run.values["cpu_seconds"],
        "verdict": selection.decision.outcome,
    }


def evaluate_alternatives(run: StoredRun, groups: Sequence[str]) -> dict[str, float]:
    """Return the accuracy of `run` with one constant changed, or without one of `groups`."""
    selections = {"default": run.select()}
    for name, values in ALTERNATIVE_VALUES.items():
        for value in values:
            selections[f"{name}={value}"] = run.select(replace(DEFAULT_CONFIG, **{name: value}))
    run_groups = {trial.group for trial in run.records}
    for group in groups:
        selections[f"without {group}"] = (
            run.select(excluded_groups=[group]) if group in run_groups else selections["default"]
        )
    return {name: run.compute_accuracy(result.members) for name, result in selections.items()}


def load_competitors(task: BenchmarkTask, path: Path) -> dict[str, float]:
    """Return the competitors' accuracies on `task`, which are cached at `path`."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(evaluate_competitors(task)))
    return json.loads(path.read_text())


def print_summary(table: pd.DataFrame) -> None:
    """Print the means, the harmed tasks and the verdicts' precision and recall of `table`."""
    gain = table["delivered"] - table["best unadapted"]
    is_helped = table.verdict == HELPED
    counts = pd.DataFrame(
        {
            "tasks": 1,
            "below scikit-learn": table["delivered"] < table["scikit-learn"] - HARM_MARGIN,
            "helped": is_helped,
            "helped but lost": is_helped & (gain < -LOSS_MARGIN),
            "gained": gain >= GAIN_MARGIN,
            "gained and helped": is_helped & (gain >= GAIN_MARGIN),
        }
    )
    for levels in (["collection"], ["collection", "modality"]):
        print(f"\n{table.groupby(levels).mean(numeric_only=True).T.round(2).to_string()}")
        print(f"\n{counts.groupby(levels).sum().to_string()}")


def print_leave_one_family_out(alternatives: pd.DataFrame) -> None:
    """Print each family's accuracy under the one of `alternatives` that the others favor."""
    families = alternatives.index.get_level_values("family")
    accuracies = []
    for family in families.unique():
        choice = alternatives[families != family].mean().idxmax()
        accuracies.append(alternatives.loc[families == family, choice])
    means = alternatives.groupby("collection").mean().T
    means.loc["leave one family out"] = pd.concat(accuracies).groupby("collection").mean()
    print(f"\n{means.round(2).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default=",".join(DEFAULT_COLLECTIONS))
    parser.add_argument("--seed", type=int, default=0)
    options, adapt_arguments = parser.parse_known_args()
    directory, seed = options.directory.resolve(), options.seed

    rows, runs = {}, {}
    for collection, task in iterate_tasks(options.only.split(",")):
        name = Path(task.family, task.name)
        key = collection, task.modality, task.family, task.name
        competitors = load_competitors(task, directory / "competitors" / f"{name}.json")
        if seed:
            source, target = (
                x.sample(frac=1, random_state=seed) for x in (task.source, task.target)
            )
            task = task._replace(source=source, target=target)
        run_adapt(task, directory / f"seed{seed}" / name, [f"seed={seed}", *adapt_arguments])
        runs[key] = StoredRun.load(directory / f"seed{seed}" / name)
        rows[key] = competitors | evaluate_run(runs[key])
        if seed and StoredRun.exists(directory / "seed0" / name):
            reference = evaluate_run(StoredRun.load(directory / "seed0" / name))
            rows[key]["change"] = abs(rows[key]["delivered"] - reference["delivered"])
        print(f"{name}: {rows[key]['delivered']:.1f}", file=sys.stderr)

    index = pd.MultiIndex.from_tuples(rows, names=["collection", "modality", "family", "task"])
    table = pd.DataFrame(rows.values(), index)
    print(table.droplevel(["collection", "modality"]).round(1).to_string())
    print_summary(table)
    if table.index.unique("family").size > 1:
        groups = sorted({trial.group for run in runs.values() for trial in run.records})
        alternatives = [evaluate_alternatives(run, groups) for run in runs.values()]
        print_leave_one_family_out(pd.DataFrame(alternatives, index))


if __name__ == "__main__":
    main()
