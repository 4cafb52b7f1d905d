"""The convolutional networks, and custom networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.reference_trainer import ReferenceTrainer, to_reference_input
from dasweep.engine import augmentation, networks
from dasweep.engine.config import ModelConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.networks.convnet import ConvNet, DropoutWithNoise, ImageGenerator
from dasweep.engine.predictor import TorchPredictor
from dasweep.engine.rng import StatelessRng
from dasweep.engine.trainer import Trainer
from dasweep.methods import METHODS
from dasweep.methods.vat import VatLoss
from tests.synthetic import (
    CONVNET_CASES,
    CUSTOM_NETWORK,
    GENERATOR_SETTINGS,
    make_bar_images,
    make_image_task,
    make_task,
    make_trial,
    parametrize_device,
    run_first_step,
    train_trials,
)


@pytest.mark.parametrize(
    ("name", "shape", "channels", "features"),
    [
        ("usps", (28, 28, 1), [32, 64, 64], 256),
        ("svhn", (32, 32, 1), [32] * 2 + [64] * 3 + [128] * 3, 128),
        ("cifar", (32, 32, 3), [128] * 3 + [256] * 3 + [512, 256, 128], 128),
        ("signs", (40, 40, 3), [96] * 3 + [192] * 3 + [384] * 3, 384),
        ("vada_small", (32, 32, 3), [64] * 9, 64 * 8 * 8),
        ("vada_large", (32, 32, 3), [96] * 3 + [192] * 6, 192 * 8 * 8),
    ],
)
def test_architecture_matches_its_paper(name, shape, channels, features):
    network = ConvNet(ModelConfig(name), shape, 7).eval()
    assert [m.out_channels for m in network.modules() if isinstance(m, nn.Conv2d)] == channels
    encoded, logits = network(torch.zeros(2, shape[2], *shape[:2]))
    assert encoded[0].numel() == features and logits.shape == (2, 7)
    assert name.startswith("vada") or networks.resolve_network_name("auto", shape) == name
    assert ImageGenerator(5, 2, shape)(torch.randn(3, 5)).shape == (3, np.prod(shape))


def test_instance_norm_is_invariant_to_brightness_and_contrast():
    network = ConvNet(ModelConfig("vada_small", instance_norm=True), (8, 8, 3), 2).eval()
    x, contrast = torch.randn(4, 3, 8, 8), torch.tensor([2.0, 3, 4])[:, None, None]
    torch.testing.assert_close(network(x)[0], network(x * contrast + 5)[0], atol=1e-5, rtol=0.01)


def test_dropout_with_noise_has_expected_mean_and_variance():
    layer = DropoutWithNoise(0.75, adds_noise=True)
    layer.sample_normal = StatelessRng([0], torch.device("cpu")).sample_normal
    layer.cache = {}
    noisy = layer(torch.full((100, 30, 7, 7), 2.0))
    assert noisy.mean() == pytest.approx(2, abs=0.05)
    assert noisy.var() == pytest.approx(4 * 3 + 1, abs=0.2)


@pytest.mark.parametrize(("method", "settings"), CONVNET_CASES)
def test_gradients_match_reference_loop(method, settings, float32):
    trial, task = make_trial(method, dropout=0.0, **settings), make_image_task()
    trainer = Trainer([replace(trial, seed=7), trial], task, DistributedContext())
    pack, rows = (
        trainer.pack,
        {name: to_reference_input(d.sample.rows) for name, d in task.domains.items()},
    )
    reference = ReferenceTrainer(trial, rows, None, task.source_counts, task.shape)
    reference.sample_noise = lambda *arguments: pack.shared_rng.sample_normal(*arguments)[0]
    for network in (reference.network, reference.ema_network):
        network.layers.load_state_dict(pack.network.stack.members[1].state_dict())
    if hasattr(trainer.method, "discriminator"):
        for actual, expected in zip(
            trainer.method.discriminator.children(), reference.discriminator[::2], strict=True
        ):
            expected.load_state_dict({"weight": actual.weight[1].T, "bias": actual.bias[1, 0]})
    if settings.get("fakes"):
        reference.generators["target"].load_state_dict(
            trainer.method.fake_samplers["target"].stack.members[1].state_dict()
        )

    step = run_first_step(pack)
    gradients = torch.autograd.grad(
        trainer.compute_total_loss(step).sum(), list(pack.network.stack.parameters())
    )
    reference.train_step(
        0, {name: to_reference_input(x) for name, x in step.rows.items()}, step.labels
    )
    for actual, expected in zip(gradients, reference.network.layers.parameters(), strict=True):
        actual = actual[1].movedim(-1, 1) if actual.ndim == 5 else actual[1]
        assert (actual - expected.grad).norm() <= 0.01 * expected.grad.norm() + 1e-6
    assert gradients[0].norm() > 1e-4


@parametrize_device
@pytest.mark.parametrize("name", ["usps", CUSTOM_NETWORK])
@pytest.mark.parametrize(
    ("method", "settings"), [("cuda", {}), ("cuda", GENERATOR_SETTINGS), ("vada", {})]
)
def test_saved_predictor_classifies_low_contrast_target(method, settings, name, device):
    trial = make_trial(method, name=name, steps=40, dropout=0.2, **settings)
    trainer, result = train_trials([trial], context=DistributedContext(torch.device(device)))
    images, labels = make_bar_images(1, 60, shifted=True)
    assert (result.target[0].argmax(-1) == labels).mean() > 0.9
    saved = TorchPredictor.restore(*trainer.build_predictors()[0].export())
    rows = images.reshape(60, -1)
    np.testing.assert_allclose(saved.predict_proba(rows), result.target[0], atol=0.02)
    np.testing.assert_allclose(saved.predict_proba(rows[:1]), result.target[0, :1], atol=0.02)
    assert method != "cuda" or result.images["target_fakes"].shape == (1, 24, 16, 16, 1)


@pytest.mark.parametrize("name", ["svhn", "cifar", "signs", "vada_small", "vada_large"])
def test_every_method_runs_on_every_network(name):
    for method in METHODS:
        trainer = Trainer(
            [make_trial(method, name=name, steps=100, batch_size=2)],
            make_image_task(),
            DistributedContext(),
        )
        assert trainer.compute_total_loss(run_first_step(trainer.pack)).isfinite().all()


def test_custom_network_accepts_vectors():
    for settings in ({}, {"fakes": "generator"}):
        _, result = train_trials(
            [make_trial("cuda", name=CUSTOM_NETWORK, steps=60, lr=0.01, **settings)], make_task()
        )
        assert result.source_accuracy[0] > 0.7


def test_batch_norm_stores_target_statistics_only_if_method_adapts():
    task = make_image_task()
    for method, domain in (("source_only", "source"), ("cuda", "target")):
        stack = train_trials([make_trial(method, name="usps")], task)[0].network.stack
        images = to_reference_input(task.domains[domain].sample.rows).view(-1, 1, 16, 16)
        first = nn.functional.conv2d(images, getattr(stack, "encoder-0-weight")[0].movedim(-1, 1))
        running_variance = getattr(stack, "encoder-1-running_var")[0]
        torch.testing.assert_close(running_variance, first.var((0, 2, 3)), rtol=0.05, atol=0)


def test_vat_direction_diverges_more_than_random_direction_in_native_precision():
    trainer, _ = train_trials([make_trial("vada", name="usps", steps=30)])
    clean, vat = run_first_step(trainer.pack).passes["target"], VatLoss(trainer.pack)
    direction = torch.randn(clean.pre_activations.shape, generator=torch.Generator().manual_seed(0))
    random_divergence = vat.compute_divergence(clean, vat.perturb(clean, direction, vat.radius))
    assert vat("target", clean) > 3 * random_divergence


def test_random_affine_is_identity_without_noise_and_shifts_with_it():
    rows, noise = torch.arange(50 * 50 * 3.0)[None], torch.zeros(1, augmentation.NOISE_SIZE)
    torch.testing.assert_close(
        augmentation.apply_random_affine(rows, (50, 50, 3), noise), rows, atol=0.01, rtol=0
    )
    noise[0, 5] = 1 / 25 / augmentation.SHIFT_STD  # one pixel
    shifted = augmentation.apply_random_affine(rows, (50, 50, 3), noise).view(50, 50, 3)
    torch.testing.assert_close(shifted[:, :-1], rows.view(50, 50, 3)[:, 1:], atol=0.01, rtol=0)


def test_custom_network_receives_constructor_arguments():
    trial = make_trial("source_only", name=CUSTOM_NETWORK, arguments={"width": 5})
    assert Trainer([trial], make_task(), DistributedContext()).network.feature_width == 5


def test_inversion_replaces_half_of_the_source_batch_with_its_negative():
    trial = make_trial("cuda", name="usps", batch_size=60, invert=True)
    pack = Trainer([trial], make_image_task(), DistributedContext()).pack
    batch = next(pack.iterate_batches())
    rows = pack.forward_batch(batch).rows
    is_inverted = (rows["source"] + batch["source"].float() == 255).all(1)
    assert 20 < is_inverted.sum() < 40
    assert torch.equal(rows["source"][~is_inverted], batch["source"][~is_inverted])
    assert torch.equal(rows["target"], batch["target"])
