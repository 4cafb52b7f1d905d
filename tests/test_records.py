"""Stored trial records."""

import numpy as np
import pytest

from dasweep.identifiers import TaskId, TrialId
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory

TRIAL = TrialId(TaskId("a", "b"), 0, "cuda", 0)


def save_and_load(probabilities, directory):
    run, labels = RunDirectory(directory), probabilities.argmax(-1)[None].astype(np.int16)
    TrialRecord({}, None, None, [1], 0.0, None, probabilities, labels).save(run, TRIAL)
    return TrialRecord.load(run, TRIAL).probabilities, run.get_record_path(TRIAL).stat().st_size


def draw_probabilities(class_count):
    return np.random.default_rng(0).dirichlet([0.05] * class_count, 500).astype(np.float32)


def test_record_with_few_classes_is_stored_exactly(tmp_path):
    expected = draw_probabilities(32)
    np.testing.assert_array_equal(save_and_load(expected, tmp_path)[0], expected)


@pytest.mark.parametrize("class_count", [33, 1000])
def test_record_with_many_classes_keeps_the_most_probable_at_a_fixed_size(class_count, tmp_path):
    expected = draw_probabilities(class_count)
    actual, byte_count = save_and_load(expected, tmp_path)
    is_top = expected >= np.sort(expected)[:, [-16]]
    np.testing.assert_array_equal(actual[is_top], expected[is_top])
    np.testing.assert_array_equal(actual.argmax(-1), expected.argmax(-1))
    np.testing.assert_allclose(actual.sum(-1), 1, atol=1e-5)
    assert byte_count < 100 * len(expected)


def test_record_of_a_diverged_trial_loads(tmp_path):
    actual, _ = save_and_load(np.full((4, 100), np.nan, np.float32), tmp_path)
    assert actual.shape == (4, 100) and np.isnan(actual).all()
