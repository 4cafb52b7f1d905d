"""What users have without dasweep: scikit-learn and skada."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

from benchmarks.datasets import BenchmarkTask

MAX_COMPONENT_COUNT = 100  # skada needs dense rows
SKADA_METHODS = ("SubspaceAlignment", "CORAL")


def evaluate_competitors(task: BenchmarkTask) -> dict[str, float]:
    """Return the accuracy, in %, on the target of `task`, by competitor.

    A competitor with several classifiers has the best of them, chosen by the target's labels.
    """
    source, target = extract_features(task)
    source_labels, classes = pd.factorize(task.source.label)
    target_labels = classes.get_indexer(task.target.label)

    def score_sklearn(source: Any, target: Any) -> float:
        models = build_sklearn_models(task.modality).values()
        return max(m.fit(source, source_labels).score(target, target_labels) for m in models)

    with warnings.catch_warnings(action="ignore"):
        unadapted = score_sklearn(source, target)
        is_text = task.modality == "text"  # centering would make its rows dense
        per_domain = unadapted if is_text else score_sklearn(scale(source), scale(target))
        scores = {"scikit-learn": unadapted, "scikit-learn per domain": per_domain}
        if source.shape[1] > MAX_COMPONENT_COUNT:
            pca = PCA(min(MAX_COMPONENT_COUNT, source.shape[0] - 1), random_state=0).fit(source)
            source, target = pca.transform(source), pca.transform(target)
        for name in SKADA_METHODS:
            predictions = _iterate_skada_predictions(name, source, source_labels, target)
            accuracies = (np.mean(predicted == target_labels) for predicted in predictions)
            scores[f"skada {name}"] = max(accuracies, default=unadapted)
    return {name: 100 * float(score) for name, score in scores.items()}


def build_sklearn_models(modality: str) -> dict[str, Any]:
    """Return scikit-learn's unfitted classifiers for data of `modality`, by name."""
    models = {"logistic_regression": LogisticRegression(alpha=0.1 if modality == "text" else 1)}
    if modality == "table":
        models["boosted_trees"] = HistGradientBoostingClassifier(random_state=0)
    return models


def extract_features(task: BenchmarkTask, uses_target_words: bool = False) -> tuple[Any, Any]:
    """Return the source and the target of `task` as matrices. Fitting uses only the source.

    With `uses_target_words`, a text's vocabulary comes from both domains.
    """
    source, target = (table.drop(columns="label") for table in (task.source, task.target))
    if task.modality == "text":
        texts = source.iloc[:, 0], target.iloc[:, 0]
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        vectorizer.fit(pd.concat(texts) if uses_target_words else texts[0])
        return vectorizer.transform(texts[0]), vectorizer.transform(texts[1])
    transformer = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return transformer.fit_transform(source), transformer.transform(target)


def _iterate_skada_predictions(
    name: str, source: np.ndarray, source_labels: np.ndarray, target: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the predictions of the method `name` with its default SVM, and logistic regression."""
    import skada  # it imports PyTorch

    rows = np.vstack([source, target]).astype(np.float64)
    labels = np.concatenate([source_labels, np.full(len(target), -1)])
    domains = np.repeat([1, -2], [len(source), len(target)])
    for classifier in (None, LogisticRegression()):
        try:
            model = getattr(skada, name)(classifier).fit(rows, labels, sample_domain=domains)
        except ValueError:  # a singular covariance matrix makes the adapted rows NaN
            continue
        yield model.predict(rows[domains < 0], sample_domain=domains[domains < 0])
