"""Tests on the source whether a table's text, its other columns or both predict the class."""

import warnings
from typing import Literal

import numpy as np
from scipy import sparse

from dasweep.engine.scaling import Scaler
from dasweep.preprocessing.fitting import TaskData

MAX_ROW_COUNT = 4000
MAX_CLASS_COUNT = 20  # the most frequent ones
FOLD_COUNT = 3
TEXT_PENALTY = 20  # for rows of the tf-idf scaler's norm; the other features have 1
MIN_RELATIVE_GAIN = 0.03  # in cross-validated log loss


def find_predictive_input(data: TaskData) -> Literal["text", "other", "both"]:
    """Return which columns of `data` a logistic regression needs: text, the others, or both."""
    is_word = np.zeros(data.preprocessor.shape[0], bool)
    for block in data.preprocessor.feature_blocks:
        is_word[block.start : block.stop] = block.type == "words"
    if is_word.all() or not is_word.any():
        return "text" if is_word.any() else "other"
    rows, labels = _sample_source(data)
    if len(np.unique(labels)) < 2:
        return "both"
    words, others = rows[:, is_word], rows[:, ~is_word]
    words = Scaler.fit_kind("tfidf", words)(words) * TEXT_PENALTY**-0.5
    others = Scaler.fit_kind("standard", others)(others)
    max_loss = _compute_log_loss(sparse.hstack([words, others], "csr"), labels)
    max_loss *= 1 + MIN_RELATIVE_GAIN
    text_loss, other_loss = _compute_log_loss(words, labels), _compute_log_loss(others, labels)
    if min(text_loss, other_loss) > max_loss:
        return "both"
    return "text" if text_loss <= other_loss else "other"


def _sample_source(data: TaskData) -> tuple[sparse.csr_array, np.ndarray]:
    """Return random rows and their labels, from the frequent classes that can fill every fold."""
    labels = data.source.labels.codes
    is_sampled = np.random.default_rng(0).permutation(len(labels)) < MAX_ROW_COUNT
    counts = np.bincount(labels[is_sampled])
    classes = np.argsort(-counts)[:MAX_CLASS_COUNT]
    is_sampled &= np.isin(labels, classes[counts[classes] >= FOLD_COUNT])
    parts, start = [], 0
    for rows in data.iterate_rows(data.source):
        parts.append(sparse.csr_array(rows)[is_sampled[start : start + rows.shape[0]]])
        start += rows.shape[0]
    return sparse.vstack(parts, "csr"), labels[is_sampled]


def _compute_log_loss(rows: sparse.csr_array, labels: np.ndarray) -> float:
    from sklearn.exceptions import ConvergenceWarning  # slow to import
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        scores = cross_val_score(
            LogisticRegression(), rows, labels, scoring="neg_log_loss", cv=FOLD_COUNT
        )
    return -float(scores.mean())
