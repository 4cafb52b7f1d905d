"""The scikit-learn classifier."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dasweep

FAST_SETTINGS = {"methods": {"source_only": {"trials": 1}}, "train": {"steps": 40, "lr": 0.03}}


def make_classifier():
    return dasweep.DomainAdaptationClassifier(settings=FAST_SETTINGS, verbose=False)


def make_rows(seed, offset=0.0):
    """Only the first of three features predicts the class."""
    random = np.random.default_rng(seed)
    labels = random.choice(["no", "yes"], 200)
    rows = random.normal(size=(200, 3)) + offset
    rows[:, 0] += 4 * (labels == "yes")
    return rows, labels


@parametrize_with_checks([make_classifier()])
def test_scikit_learns_estimator_checks_pass(estimator, check):
    check(estimator)


def test_a_pipeline_transforms_the_target_too():
    (rows, labels), (target, expected) = make_rows(0, 100), make_rows(1, 100.3)
    with config_context(enable_metadata_routing=True):
        classifier = make_classifier().set_fit_request(X_target=True)
        pipeline = clone(make_pipeline(StandardScaler(), classifier, transform_input=["X_target"]))
        pipeline.fit(rows, labels, X_target=target)
    assert get_scorer("accuracy")(pipeline, target, expected) > 0.9
    assert get_scorer("roc_auc")(pipeline, target, expected) > 0.95


def test_permutation_importance_finds_the_predictive_column_of_a_frame():
    rows, labels = make_rows(0)
    frame = pd.DataFrame(rows, columns=["signal", "a", "b"]).assign(city=["oslo", "rome"] * 100)
    classifier = make_classifier().fit(frame, labels, X_target=frame[::2])
    importances = permutation_importance(classifier, frame, labels, random_state=0).importances_mean
    assert importances[0] > 0.3 and abs(importances[1:]).max() < 0.05


def test_progress_is_printed_only_when_verbose(capsys):
    labels = [1, 0] * 15
    words = ["dull", "pleasant"]
    texts = [f"book {index} is a {words[label]} one to read" for index, label in enumerate(labels)]
    make_classifier().fit(texts, labels)
    assert capsys.readouterr().out == ""
    classifier = make_classifier().set_params(verbose=True).fit(texts, labels)
    assert "1/1 trials" in capsys.readouterr().out
    assert classifier.predict(["a pleasant book", "a dull book"]).tolist() == [1, 0]


def test_an_invalid_setting_raises_a_value_error():
    with pytest.raises(ValueError, match="Did you mean 'steps'"):
        make_classifier().set_params(settings={"train.step": 1}).fit(*make_rows(0))
