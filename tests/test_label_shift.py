"""The estimate of the target's class prior, its use in training, and the shift diagnostics."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from dasweep.data.cache import prepare_task
from dasweep.data.readers.arrays import iterate_array_chunks
from dasweep.data.split import LabeledSplit
from dasweep.data.types import Chunk
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.trainer import Trainer
from dasweep.selection.diagnostics import compute_shift_diagnostics
from dasweep.selection.label_shift import (
    detect_label_shift,
    estimate_prior,
    estimate_target_prior,
    shrink_target_prior,
)
from tests.synthetic import make_task, make_trial, make_word_counts, run_first_step, train_trials

SOURCE = make_word_counts(0, 900)


def prepare_array_task(directory, target, source=SOURCE):
    splits = (
        LabeledSplit("source", lambda: iterate_array_chunks(*source)),
        LabeledSplit("target", lambda: iterate_array_chunks(target)),
    )
    return prepare_task(*splits, target.shape[1:], directory, 1, 0.1)


def test_label_shift_is_estimated_and_noise_is_not_followed(tmp_path):
    rows, labels = make_word_counts(1, 2400, shifted=True)
    is_kept = (labels == 2) | (np.arange(2400) % 8 == 0)
    skewed, unshifted = (
        prepare_array_task(tmp_path, rows[is_kept]),
        prepare_array_task(tmp_path, rows[:600]),
    )
    assert shrink_target_prior(skewed) == pytest.approx(
        np.bincount(labels[is_kept]) / is_kept.sum(), abs=0.06
    )
    assert shrink_target_prior(unshifted) == pytest.approx(np.bincount(SOURCE[1]) / 900)
    assert estimate_target_prior(unshifted) != shrink_target_prior(unshifted)
    assert detect_label_shift(skewed) and not detect_label_shift(unshifted)


def test_cuda_and_vada_follow_the_estimated_prior_by_default():
    prior = {"a": 0.05, "b": 0.05, "c": 0.9}
    skewed = replace(make_task(), target_prior=tuple(prior.values()))

    def predict_target(method, **settings):
        _, result = train_trials([make_trial(method, steps=30, lr=0.02, **settings)], skewed)
        return result.target[0]

    np.testing.assert_array_equal(predict_target("cuda"), predict_target("cuda", prior=prior))
    priors = [make_trial("cuda"), make_trial("cuda", prior="source")]
    labeler = Trainer(priors, skewed, DistributedContext()).method.labelers["target"]
    logits = 3 * torch.randn(2, 500, 3, generator=torch.Generator().manual_seed(0))
    estimated, source = (labeler(logits, torch.tensor(0)) == 2).float().mean(1)
    assert estimated > 0.5 > source
    assert (
        predict_target("vada")[:, 2].mean()
        > predict_target("vada", match_shares=False)[:, 2].mean() + 0.1
    )


def test_centered_logits_keep_unequal_prior_in_a_short_run():
    task = replace(make_task(), target_prior=(0.8, 0.1, 0.1))
    vada, last = train_trials([make_trial("vada", steps=30, lr=1e-3)], task)
    assert last.target[0].mean(0) == pytest.approx(task.target_prior, abs=0.05)
    child = make_trial("dirt_t", steps=30, lr=0.02, centre_logits=True)
    _, last = train_trials([child], task, parent=vada.build_predictors()[0])
    assert last.target[0].mean(0) == pytest.approx(task.target_prior, abs=0.05)


@pytest.mark.parametrize(("positive_fraction", "offset"), [(0.5, 0.3), (0.8, 0.3), (0.8, 0.0)])
def test_an_offset_of_the_features_is_not_taken_for_label_shift(positive_fraction, offset):
    rng = np.random.default_rng(0)
    labels = (rng.random((2, 1000)) < [[0.5], [positive_fraction]]).astype(int)
    source, target = rng.normal(0.3 * labels[..., None], size=(2, 1000, 256))
    assert estimate_prior(source, labels[0], target + offset)[1] == pytest.approx(
        labels[1].mean(), abs=0.05
    )


def test_matched_batches_have_the_targets_prior_and_keep_their_labels():
    task = replace(make_task(dense=True), target_prior=(0.25, 0.25, 0.5))
    pack = train_trials([make_trial("dann", batch_size=140, scaling="none")], task)[0].pack
    step, source = run_first_step(pack), task.domains["source"].sample
    assert np.bincount(step.labels) / 140 == pytest.approx(task.target_prior, abs=0.05)
    known = {row.tobytes(): label for row, label in zip(*source, strict=True)}
    assert [known[row.tobytes()] for row in step.rows["source"].numpy()] == step.labels.tolist()


def test_target_from_the_source_distribution_has_a_low_domain_auc(tmp_path):
    diagnostics = compute_shift_diagnostics(
        prepare_array_task(tmp_path, make_word_counts(1, 900)[0])
    )
    assert diagnostics.domain_auc_upper_bound == pytest.approx(0.54, abs=0.05)


@pytest.mark.parametrize(("brightness", "expected_auc"), [(1.0, 0.54), (0.6, 1.04)])
def test_domain_auc_of_images_follows_their_brightness(tmp_path, brightness, expected_auc):
    source, target = np.random.default_rng(0).integers(256, size=(2, 1000, 8 * 8 * 3))
    chunks = (
        Chunk(pixels.astype(np.uint8), pa.array(np.arange(1000) % 2))
        for pixels in (source, target * brightness)
    )
    splits = (LabeledSplit("images", partial(iter, [chunk])) for chunk in chunks)
    diagnostics = compute_shift_diagnostics(prepare_task(*splits, (8, 8, 3), tmp_path, 1, 0.1))
    assert diagnostics.domain_auc_upper_bound == pytest.approx(expected_auc, abs=0.05)


def test_target_with_permuted_features_has_a_low_correlation_ratio(tmp_path):
    rows = make_word_counts(1, 900, shifted=True)[0]
    permuted = sparse.csr_array(np.random.default_rng(0).permuted(rows.toarray(), axis=0))
    related, unrelated = (
        compute_shift_diagnostics(prepare_array_task(tmp_path, x)) for x in (rows, permuted)
    )
    assert related.split_half_correlation_ratio == pytest.approx(1, abs=0.2)
    assert unrelated.split_half_correlation_ratio == pytest.approx(0, abs=0.2)


def test_a_target_whose_classes_overlap_is_not_taken_for_one_class():
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 2
    source = rng.normal(0.3 * labels[:, None] - 0.15, size=(2000, 64))
    assert estimate_prior(source, labels, 0.4 * source - 0.005)[1] == pytest.approx(0.5, abs=0.1)


def test_new_topic_with_words_of_the_other_class_is_not_taken_for_label_shift(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(1000) % 2
    rates = np.full((2, 1000, 400), 0.02)
    for label in (0, 1):
        rates[0, labels == label, 20 * label : 20 * label + 20] = 0.2
        rates[1, labels == label, 100 + 30 * label : 130 + 30 * label] = 0.4
    rates[1, labels == 0, :40] = 0.1
    rates[1, labels == 1, 20:40] = 0.2
    source, target = (sparse.csr_array(x.astype(np.float32)) for x in rng.poisson(rates))
    assert estimate_prior(source, labels, target)[1] > 0.65
    task = prepare_array_task(tmp_path, target, (source, labels))
    assert estimate_target_prior(task)[1] == pytest.approx(0.5, abs=0.05)
