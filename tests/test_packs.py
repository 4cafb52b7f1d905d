"""Contract tests that every gradient method passes."""

import gc
import itertools
import weakref
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dasweep.engine.distributed import DistributedContext
from dasweep.engine.pack import Pack
from dasweep.engine.rng import DropoutMaskSampler, StatelessRng
from dasweep.engine.trainer import Trainer
from dasweep.engine.training_data import UnlabeledBatch
from dasweep.methods import METHODS
from dasweep.methods.vat import VatLoss
from tests.synthetic import (
    CONVNET_CASES,
    MLP_CASES,
    make_task,
    make_task_for_network,
    make_trial,
    make_word_counts,
    parametrize_device,
    requires_gpu,
    run_first_step,
    train_trials,
)

pytestmark = pytest.mark.usefixtures("float32")
parametrize_cases = pytest.mark.parametrize(("method", "settings"), MLP_CASES + CONVNET_CASES)
TOLERANCES = {"mlp": 2e-5, "usps": 1e-3}  # VAT on a deep network amplifies rounding errors
GRAPH_CONTEXT = DistributedContext(torch.device("cuda"), graphs=True)


def set_loss_weights(trial, weight):
    names = [field.name for field in fields(trial.options) if field.name.endswith("weight")]
    return replace(trial, options=replace(trial.options, **dict.fromkeys(names, weight)))


def make_other_trial(trial, weight):
    """Return a trial that can share a pack with `trial`, with every loss weight at `weight`."""
    return replace(
        set_loss_weights(trial, weight),
        seed=99,
        model=replace(trial.model, dropout=0.1),
        train=replace(trial.train, lr=0.03, ramp=0.9, average=0.8, weight_decay=1.0),
    )


def train_steps(trials, step_count, context=None):
    task = make_task_for_network(trials[0].model.name)
    trainer = Trainer(trials, task, context or DistributedContext())
    list(itertools.islice(trainer.run(), step_count))
    return trainer


@parametrize_cases
@pytest.mark.parametrize("terms_disabled", [False, True])
def test_trial_is_independent_of_other_trials_in_pack(method, settings, terms_disabled):
    trial = make_trial(method, **settings)
    if terms_disabled:  # the other trials then make the pack compute terms that it would skip
        trial = set_loss_weights(trial, 0.0)
    _, alone = train_trials([trial])
    _, packed = train_trials([make_other_trial(trial, 3.0), make_other_trial(trial, 0.0), trial])
    np.testing.assert_allclose(packed.target[2], alone.target[0], atol=TOLERANCES[trial.model.name])
    assert abs(packed.target[0] - alone.target[0]).max() > 1e-2


@parametrize_cases
def test_diverging_trial_does_not_affect_other_trials(method, settings):
    trial = make_trial(method, **settings)
    _, alone = train_trials([trial])
    _, packed = train_trials([replace(trial, train=replace(trial.train, lr=1e38)), trial])
    assert not np.isfinite(packed.losses["total"][0])
    np.testing.assert_allclose(packed.target[1], alone.target[0], atol=TOLERANCES[trial.model.name])


@parametrize_cases
@parametrize_device
def test_state_dict_resumes_exactly(method, settings, device):
    context = DistributedContext(torch.device(device), graphs=True)
    trials = [make_trial(method, seed, **settings | {"steps": 14}) for seed in (1, 2)]
    uninterrupted = train_steps(trials, 14, context)
    resumed = train_steps(trials, 0, context)
    resumed.load_state_dict(train_steps(trials, 7, context).state_dict())
    assert len(list(resumed.run())) == 7
    actual, expected = (list(each.ema_network.parameters()) for each in (resumed, uninterrupted))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("evaluation_count", "expected_steps"), [(1, [7]), (3, [3, 5, 7])])
def test_evaluations_are_evenly_spaced_and_end_with_last_step(evaluation_count, expected_steps):
    trials = [make_trial("source_only", steps=7)]
    trainer = Trainer(trials, make_task(), DistributedContext(), evaluation_count=evaluation_count)
    assert [result.step for result in trainer.run() if result] == expected_steps


@pytest.mark.parametrize("method", [name for name in METHODS if not METHODS[name].needs_parent])
def test_method_classifies_shifted_target(method):
    _, result = train_trials([make_trial(method, steps=150, hidden=32, lr=5e-3)])
    _, labels = make_word_counts(1, 100, shifted=True)
    assert (result.target[0].argmax(-1) == labels).mean() > 0.8


def test_trained_cuda_follows_its_prior():
    priors = [(0.6, 0.2, 0.2), (0.2, 0.6, 0.2), (0.25, 0.25, 0.5)]  # true: (0.45, 0.35, 0.2)
    settings = {"steps": 200, "hidden": 32, "lr": 5e-3}
    trials = [
        make_trial("cuda", prior=dict(zip("abc", prior, strict=True)), **settings)
        for prior in priors
    ]
    _, result = train_trials(trials)
    fractions = [np.bincount(each.argmax(-1), minlength=3) / len(each) for each in result.target]
    np.testing.assert_allclose(fractions, priors, atol=0.08)


@parametrize_cases
def test_finished_pack_is_freed_without_garbage_collection(method, settings):
    gc.disable()
    try:
        network = weakref.ref(train_trials([make_trial(method, **settings)])[0].network)
        assert network() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("method", "settings"), MLP_CASES + CONVNET_CASES[-1:])
def test_traced_step_can_replace_all_later_steps(method, settings, monkeypatch):
    """A CUDA graph requires this. `make_fx` checks it without a GPU."""
    # As on a GPU, Gram matrices must come from PyTorch: a trace does not record NumPy.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)

    def build_tracing_runner(train_step, device):
        results = []

        def run_step(batch):
            if len(results) == 3:
                return torch.no_grad()(results[-1].forward)(batch)
            trace = make_fx(lambda batch: train_step(batch))  # it accepts no bound method
            results.append(trace(batch) if len(results) == 2 else train_step(batch))

        return run_step

    trials = [make_trial(method, **settings | {"steps": 8})]
    is_mlp = trials[0].model.name == "mlp"
    task = make_task(dense=True, width=1100) if is_mlp else make_task_for_network("usps")
    _, expected = train_trials(trials, task)
    monkeypatch.setattr("dasweep.engine.trainer.CudaGraphRunner", build_tracing_runner)
    monkeypatch.setattr(Pack, "uses_cuda_graph", True)
    _, actual = train_trials(trials, task)
    np.testing.assert_allclose(actual.target, expected.target, atol=1e-5)
    np.testing.assert_allclose(actual.losses["total"], expected.losses["total"], rtol=1e-4)


def test_source_only_is_independent_of_target_rows():
    task = make_task()
    target = task.domains["target"]
    other_target = replace(target, sample=UnlabeledBatch(target.sample.rows[:9] * 5))
    other_task = replace(task, domains={**task.domains, "target": other_target})
    trials = [make_trial("source_only", centre_logits=True)]
    actual, expected = (
        train_trials(trials, each)[0].build_predictors()[0].export()[1]
        for each in (other_task, task)
    )
    np.testing.assert_equal(actual, expected)


def test_dirt_t_starts_from_its_parent():
    vada, expected = train_trials([make_trial("vada", seed, steps=40) for seed in (1, 2)])
    child = make_trial("dirt_t", 3, lr=1e-9, centre_logits=True)
    _, actual = train_trials([child], parent=vada.build_predictors()[1])
    np.testing.assert_allclose(actual.target[0], expected.target[1], atol=1e-5)


@pytest.mark.parametrize("width", [120, 1500])
def test_vat_direction_diverges_more_than_random_direction(width):
    trainer, _ = train_trials([make_trial("vada", steps=60, hidden=32)], make_task(width=width))
    clean, vat = run_first_step(trainer.pack).passes["target"], VatLoss(trainer.pack)
    direction = torch.randn(clean.pre_activations.shape, generator=torch.Generator().manual_seed(0))
    random_divergence = vat.compute_divergence(clean, vat.perturb(clean, direction, vat.radius))
    assert vat("target", clean) > 3 * random_divergence


def test_dropout_mask_has_each_trials_rate_and_unit_mean():
    rates = torch.tensor([0.0, 0.25, 0.9])
    noise = StatelessRng([1, 2, 3], torch.device("cpu")).sample_normal("x", 1001, 99)
    mask = DropoutMaskSampler(rates[:, None, None])(noise)
    torch.testing.assert_close((mask == 0).float().mean((1, 2)), rates, atol=0.005, rtol=0)
    torch.testing.assert_close(mask.mean((1, 2)), torch.ones(3), atol=0.03, rtol=0)


def test_noise_is_standard_normal_and_uncorrelated_across_seeds_names_and_steps():
    rng, samples = StatelessRng([1, 2], torch.device("cpu")), []
    for step_index in range(20):
        rng.step.fill_(step_index)
        samples += [*rng.sample_normal("a", 20_000), *rng.sample_normal("b", 20_000)]
    samples = torch.stack(samples)
    assert abs(samples.mean()) < 0.005
    torch.testing.assert_close(samples.cov(), torch.eye(80), atol=0.04, rtol=0)


@requires_gpu
@pytest.mark.parametrize(("method", "settings"), MLP_CASES)
@pytest.mark.parametrize(
    ("layout", "pack_size"), [("dense", 1), ("densified", 2), ("sparse", 2)], ids=str
)
def test_gpu_matches_cpu(method, settings, layout, pack_size, monkeypatch):
    if layout == "sparse":
        monkeypatch.setattr("dasweep.engine.pack.MAX_DENSE_GPU_ELEMENTS", 0)
    trials = [make_trial(method, seed, **settings | {"steps": 12}) for seed in range(pack_size)]
    task = make_task(dense=layout == "dense", width=1100)
    _, expected = train_trials(trials, task)
    trainer, actual = train_trials(trials, task, GRAPH_CONTEXT)
    assert trainer.pack.uses_cuda_graph == (layout != "sparse")
    np.testing.assert_allclose(actual.target, expected.target, atol=1e-3)
    np.testing.assert_allclose(actual.losses["total"], expected.losses["total"], 1e-3, atol=1e-4)


@requires_gpu
@pytest.mark.parametrize(("method", "settings"), CONVNET_CASES)
def test_gpu_graph_matches_eager_steps_on_images(method, settings):
    trials = [make_trial(method, seed, **settings, steps=12, jitter=True) for seed in (1, 2)]
    _, expected = train_trials(trials, context=DistributedContext(torch.device("cuda")))
    trainer, actual = train_trials(trials, context=GRAPH_CONTEXT)
    assert trainer.pack.uses_cuda_graph
    np.testing.assert_allclose(actual.target, expected.target, atol=1e-5)


@pytest.mark.parametrize(("width", "is_sparse"), [(120, False), (2000, True)])
def test_wide_dense_rows_of_mostly_zeros_take_the_sparse_product(width, is_sparse):
    trials = [make_trial("cuda", scaling="log")]
    trainer, actual = train_trials(trials, make_task(dense=True, width=width))
    _, expected = train_trials(trials, make_task(width=width))
    assert trainer.pack.is_sparse == is_sparse
    np.testing.assert_allclose(actual.target, expected.target, atol=1e-4)
