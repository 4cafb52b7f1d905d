"""The packed engine against the dense reference loop, which is given the same random numbers."""

from functools import partial

import pytest
import torch

from benchmarks.reference_trainer import ReferenceTrainer, to_reference_input
from dasweep.engine.config import ModelConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.networks.gaussian_stem import partition_features
from dasweep.engine.networks.mlp import MLP
from dasweep.engine.rng import StatelessRng
from dasweep.engine.trainer import Trainer
from dasweep.methods.discriminator import Discriminator
from tests.synthetic import MLP_CASES, make_task, make_trial, run_first_step

pytestmark = pytest.mark.usefixtures("float32")
TRIAL_INDEX = 1


class SynchronizedReference(ReferenceTrainer):
    """The reference loop with the initial weights and the noise of one trial of `trainer`."""

    def __init__(self, trainer):
        self.pack = pack = trainer.pack
        method, task = trainer.method, pack.task
        rows = {name: to_reference_input(sample) for name, sample in pack.samples.items()}
        super().__init__(pack.trials[TRIAL_INDEX], rows, None, task.source_counts, task.shape)
        layer_pairs = [
            (getattr(network, name), getattr(pack.network, name))
            for network in (self.network, self.ema_network)
            for name in ("first", "last")
        ]
        if hasattr(method, "discriminator"):
            layer_pairs += zip(
                self.discriminator[::2], method.discriminator.children(), strict=True
            )
        for domain, sampler in getattr(method, "fake_samplers", {}).items():
            if hasattr(sampler, "output"):
                layers = sampler.hidden, sampler.output
                layer_pairs += zip(self.generators[domain][::2], layers, strict=True)
        for reference_layer, packed_layer in layer_pairs:
            reference_layer.weight.data.copy_(packed_layer.weight[TRIAL_INDEX].T)
            reference_layer.bias.data.copy_(packed_layer.bias[TRIAL_INDEX, 0])
        self.projections = [matrix[TRIAL_INDEX] for matrix in getattr(method, "projections", [])]

    def sample_mask(self, name, row_count):
        network, rng = self.pack.network, self.pack.rng
        masks = network.sample_dropout(rng, f"dropout/{name}", row_count, DistributedContext())
        return masks[TRIAL_INDEX]

    def sample_noise(self, name, row_count, width):
        """Return the input-space noise that is equivalent to the engine's."""
        weight = self.network.first.weight.detach()
        sample = partial(self.pack.shared_rng.sample_normal, name, row_count)
        if name.startswith("vat"):
            return sample(len(weight))[0] @ weight
        if self.options.fakes == "generator" or len(weight) >= min(row_count, width):
            return sample(width)[0]
        scaled_weight = weight * self.moments[name.removesuffix("_fakes")][0]
        cholesky_factor = torch.linalg.cholesky(scaled_weight @ scaled_weight.T)
        return sample(len(weight))[0] @ cholesky_factor.inverse() @ scaled_weight


def compute_gradient_error(method, task, **settings):
    """Return the relative error of the first layer's gradient at the first step."""
    trials = [make_trial(method, seed, **settings) for seed in (7, 8)]
    trainer = Trainer(trials, task, DistributedContext())
    reference, step = SynchronizedReference(trainer), run_first_step(trainer.pack)
    loss = trainer.compute_total_loss(step).sum()
    (actual,) = torch.autograd.grad(loss, trainer.network.first.weight)
    reference.train_step(0, step.rows, step.labels)
    expected = reference.network.first.weight.grad
    return (actual[TRIAL_INDEX].T - expected).norm() / expected.norm()


@pytest.mark.parametrize("dense", [False, True], ids=["sparse", "dense"])
@pytest.mark.parametrize(("method", "settings"), MLP_CASES)
def test_gradients_and_weights_match_at_every_step(method, settings, dense, monkeypatch):
    structure = {name: value for name, value in settings.items() if not isinstance(value, float)}
    trials = [make_trial(method, 7, **structure, lr=0.01), make_trial(method, 8, **settings)]
    trainer = Trainer(trials, make_task(dense), DistributedContext())
    reference, compute_total_loss = SynchronizedReference(trainer), trainer.compute_total_loss
    gradient_norms = []

    def compare_gradients(step):
        loss = compute_total_loss(step)
        gradients = torch.autograd.grad(loss.sum(), trainer.network.parameters(), retain_graph=True)
        batch = {name: to_reference_input(rows) for name, rows in step.rows.items()}
        reference.train_step(int(step.index), batch, step.labels)
        for gradient, weight in zip(gradients, reference.network.parameters(), strict=True):
            actual = gradient[TRIAL_INDEX].T.reshape(weight.shape)
            assert (actual - weight.grad).norm() <= 2e-3 * weight.grad.norm() + 1e-6
        gradient_norms.append(float(reference.network.first.weight.grad.norm()))
        return loss

    monkeypatch.setattr(trainer, "compute_total_loss", compare_gradients)
    list(trainer.run())
    assert len(gradient_norms) == 6 and min(gradient_norms) > 1e-4
    actual = trainer.ema_network.first.weight[TRIAL_INDEX].T
    assert (actual - reference.ema_network.first.weight).abs().mean() < 1e-5  # lr is 2e-3


@pytest.mark.parametrize("method", ["cuda", "vada"])
def test_gradients_match_with_fewer_features_than_hidden_units(method):
    task = make_task(dense=True, width=49)
    assert compute_gradient_error(method, task, hidden=100, scaling="standard") <= 2e-3


def test_gradients_match_in_column_major_layout():
    """The classifier's last layer then has enough inputs."""
    settings = {"hidden": 110, "batch_size": 140, "domain_weight": 2.0, "ramp": 0.0}
    assert compute_gradient_error("dann", make_task(dense=True), **settings) <= 2e-3


@pytest.mark.parametrize("trains_weights", [False, True])
def test_discriminator_gradients_match_autograd(trains_weights):
    torch.manual_seed(0)
    discriminator = Discriminator(StatelessRng([1, 2], torch.device("cpu")), 7)
    for layer in discriminator.children():
        layer.bias.data.normal_()
    inputs = torch.randn(2, 30, 7, requires_grad=True)
    variables = list(discriminator.parameters()) if trains_weights else [inputs]
    expected_logits = discriminator.output(discriminator.hidden(inputs).relu())
    actual, expected = (
        (logits, torch.autograd.grad(logits.square().sum(), variables))
        for logits in (discriminator(inputs, trains_weights), expected_logits)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_coral_gradients_match_with_more_features_than_rows():
    settings = {"hidden": 100, "coral_weight": 1e5, "ramp": 0.0}
    assert compute_gradient_error("coral", make_task(dense=True), **settings) <= 2e-3


def test_cdan_gradients_match_with_random_projections():
    assert compute_gradient_error("cdan", make_task(dense=True), hidden=1400, ramp=0.0) <= 2e-3


@pytest.mark.parametrize(
    ("method", "settings"), [("source_only", {}), ("cuda", {"fakes": "generator"}), ("vada", {})]
)
def test_bfloat16_gradients_match_to_its_precision(method, settings, monkeypatch):
    monkeypatch.setattr("dasweep.engine.networks.precision.has_bfloat16", lambda device: True)
    task = make_task(dense=True, width=300)
    error = compute_gradient_error(method, task, activation="sigmoid", ramp=0.0, **settings)
    assert 1e-4 < error < 2e-2  # float32 stays below the lower bound; bfloat16's epsilon is 8e-3


@pytest.mark.parametrize("width", [40, 1500], ids=["one block", "two blocks"])
def test_gaussian_stem_has_the_moments_and_gradient_of_gaussian_rows(width):
    torch.manual_seed(0)
    row_count, unit_count = 20_000, 6
    network = MLP(
        [ModelConfig(hidden=unit_count)], width, 2, StatelessRng([0], torch.device("cpu"))
    )
    mean, deviation = torch.rand(width), 3 * torch.rand(width)
    stem = network.build_gaussian_stem(deviation**2, row_count)
    steps = [stem(torch.randn(1, row_count // 2, unit_count), index) for index in torch.arange(2)]
    outputs = (
        torch.cat(steps, 1) + network.forward_stem(mean[None]),
        network.forward_stem(mean + deviation * torch.randn(row_count, width)),
    )
    actual, expected = (output[0].detach() for output in outputs)
    assert torch.allclose(actual.mean(0), expected.mean(0), atol=0.05)
    assert torch.allclose(actual.T.cov(), expected.T.cov(), atol=0.08)
    actual, expected = (
        torch.autograd.grad(output.relu().square().mean(), network.first.weight)[0]
        for output in outputs
    )
    assert (actual - expected).norm() < 0.25 * expected.norm() * (width / 1500) ** 0.25


@pytest.mark.parametrize("width", [1, 30, 199, 200, 1237])
def test_feature_blocks_average_to_each_features_variance(width):
    variance = torch.rand(width, generator=torch.Generator().manual_seed(width))
    indices, weighted_variance = partition_features(variance, min_block_size=100)
    totals = torch.zeros(width).index_add_(0, indices.flatten(), weighted_variance.flatten())
    torch.testing.assert_close(totals / len(indices), variance)
    assert indices.shape[1] < 225  # with 1,237 features there are 8 blocks
