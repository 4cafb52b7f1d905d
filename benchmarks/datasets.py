"""Families of tasks in $DASWEEP_DATA, as tables with a column `label`."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn import datasets

type Domains = dict[str, pd.DataFrame]


class BenchmarkTask(NamedTuple):
    """Both tables keep their labels. `modality` is "table", "vector" or "text"."""

    family: str
    modality: str
    name: str
    source: pd.DataFrame
    target: pd.DataFrame


def get_data_directory(name: str) -> Path:
    """Return the directory of the data set `name`."""
    return Path(os.environ["DASWEEP_DATA"], name).resolve()


def read_reviews_text() -> Domains:
    """Return the train split of each domain of raw reviews."""
    return {
        path.name.split(".")[0]: pd.read_csv(path, sep="\t", quoting=3, names=["label", "text"])
        for path in sorted(get_data_directory("reviews_text").glob("*.task.train"))
    }


def read_office_caltech() -> Domains:
    """Return the SURF histograms of each domain."""
    paths = sorted(get_data_directory("office_caltech").glob("*.mat"))
    files = {path.stem: loadmat(path) for path in paths}
    return {name: _build_table(file["fts"], file["labels"]) for name, file in files.items()}


def iterate_shift_suite() -> Iterator[BenchmarkTask]:
    """Yield the tasks that `shift_suite/tasks.csv` lists."""
    directory = get_data_directory("shift_suite")
    for row in pd.read_csv(directory / "tasks.csv").to_dict("records"):
        paths = directory / row["source"], directory / row["target"]
        name = "__".join(path.stem for path in paths)
        yield BenchmarkTask(row["family"], row["modality"], name, *map(_read_table, paths))


def iterate_hard_cases() -> Iterator[BenchmarkTask]:
    """Yield tasks on which adaptation has little to gain, and can do harm."""
    rng = np.random.default_rng(0)
    reviews, photos = read_reviews_text(), read_office_caltech()
    text, other_text, histograms = reviews["baby"], reviews["software"], photos["amazon"]
    words = sorted(set(" ".join(other_text.text).split()))
    cipher = dict(zip(words, rng.permutation(words), strict=True))
    ciphered = other_text.text.map(lambda review: " ".join(cipher[w] for w in review.split()))
    shuffled_columns = [*rng.permutation(histograms.columns[:-1]), "label"]
    cases = [
        ("text", "text__itself", text, text),
        ("text", "text__its_other_half", text[::2], text[1::2]),
        ("text", "text__ciphered", text, other_text.assign(text=ciphered)),
        ("vector", "photos__themselves", histograms, histograms),
        (
            "vector",
            "photos__shuffled_columns",
            histograms,
            photos["caltech10"].set_axis(shuffled_columns, axis=1),
        ),
    ]
    # Measurements in mixed units, divided at the median of one of them.
    for load, column in (datasets.load_breast_cancer, "mean texture"), (datasets.load_wine, "ash"):
        table = load(as_frame=True).frame.rename(columns={"target": "label"})
        is_low, name = table[column] < table[column].median(), load.__name__.removeprefix("load_")
        cases.append(("table", f"{name}_low__high", table[is_low], table[~is_low]))
        cases.append(("table", f"{name}_high__low", table[~is_low], table[is_low]))
    yield from (BenchmarkTask("hard_cases", *case) for case in cases)


def _iterate_pairs(family: str, modality: str, domains: Domains) -> Iterator[BenchmarkTask]:
    for source, target in itertools.permutations(domains, 2):
        name = f"{source}__{target}"
        yield BenchmarkTask(family, modality, name, domains[source], domains[target])


def _read_table(path: Path) -> pd.DataFrame:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    with np.load(path) as arrays:
        return _build_table(arrays["X"], arrays["y"])


def _build_table(rows: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(rows).add_prefix("x").assign(label=labels.ravel())


COLLECTIONS: dict[str, Callable[[], Iterator[BenchmarkTask]]] = {
    "shift_suite": iterate_shift_suite,
    "reviews_text": lambda: _iterate_pairs("reviews_text", "text", read_reviews_text()),
    "office_caltech": lambda: _iterate_pairs("office_caltech", "vector", read_office_caltech()),
    "hard_cases": iterate_hard_cases,
}
