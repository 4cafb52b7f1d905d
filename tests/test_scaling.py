"""Feature scalings and feature weights."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler, normalize

from dasweep.engine.config import ModelConfig
from dasweep.engine.scaling import Scaler, compute_wald_weights, fit_scalers
from dasweep.engine.training_data import LabeledBatch
from tests.synthetic import make_word_counts


def test_constant_feature_is_not_scaled_up():
    rows = np.full((3800, 1), 0.7, np.float32)
    for form in (rows, sparse.csr_array(rows)):
        assert Scaler.fit(ModelConfig(scaling="standard"), [form]).scale.tolist() == [1]


def test_scalings_match_scikit_learn():
    rows, _ = make_word_counts(0, 50)
    expected = 8 * normalize(np.log1p(rows.toarray()) * TfidfTransformer().fit(rows).idf_)
    scaler = Scaler.fit(ModelConfig(scaling="tfidf"), [rows])
    np.testing.assert_allclose(scaler(rows).toarray(), expected, rtol=1e-5)
    np.testing.assert_allclose(scaler(rows.toarray()), expected, rtol=1e-5)
    dense = rows.toarray() + 1000
    standard = Scaler.fit(ModelConfig(), [dense])(dense)
    np.testing.assert_allclose(standard, StandardScaler().fit_transform(dense), atol=1e-3)


def test_wald_weights_raise_predictive_features():
    rows, labels = make_word_counts(0, 900)  # the first 30 words mark the classes
    factors = compute_wald_weights(rows, labels)
    assert factors[:30].min() > 1.5 * factors[30:].max()
    assert (factors[rows.indices] ** 2).mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(compute_wald_weights(rows.toarray() + 1, labels), 1, atol=1e-3)
    settings = ModelConfig("mlp", scaling="log", favour_predictive=True)
    scalers = fit_scalers(settings, {"source": LabeledBatch(rows, labels)}, ["target"])
    np.testing.assert_allclose(scalers["target"].scale, factors)


def test_overlap_weights_lower_features_of_one_domain():
    source, target = np.ones((21, 2), np.float32), np.tile(np.float32([1, 0]), (42, 1))
    scaler = Scaler.fit(ModelConfig(scaling="none", favour_shared=True), [source, target])
    assert scaler.scale.tolist() == pytest.approx([1, (3 / 13.5) ** (1 / 3)])
