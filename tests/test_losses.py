"""Each loss against closed-form values."""

from math import exp, log

import pytest
import torch

from dasweep.engine import losses

PROBABILITIES = torch.tensor([[[0.8, 0.2], [0.4, 0.6]]])
LOGITS = PROBABILITIES.log() + 3  # a constant changes no softmax


def test_cross_entropy_matches_hand_calculation():
    loss = losses.cross_entropy(LOGITS, torch.tensor([0, 0]))
    assert loss.item() == pytest.approx(-(log(0.8) + log(0.4)) / 2)


def test_contradistinguish_loss_matches_hand_calculation():
    loss = losses.contradistinguish_loss(LOGITS, torch.tensor([[0, 1]]))
    assert loss.item() == pytest.approx((log(1.2 / 0.8) + log(0.8 / 0.6)) / 2)


def test_contradistinguish_is_ln_b_if_uniform_and_ln_b_over_c_if_confident_and_balanced():
    labels = torch.arange(12).remainder(3)[None]
    confident = 50.0 * torch.nn.functional.one_hot(labels)
    assert losses.contradistinguish_loss(0 * confident, labels).item() == pytest.approx(log(12))
    assert losses.contradistinguish_loss(confident, labels).item() == pytest.approx(log(4))


def test_pseudo_labels_follow_the_prior_and_the_totals():
    def compute_labels(prior, totals):
        labels = losses.compute_pseudo_labels(
            PROBABILITIES, torch.tensor([prior]), torch.tensor([totals])
        )
        return labels[0].tolist()

    assert compute_labels([0.5, 0.5], [1.2, 0.8]) == [0, 1]
    assert compute_labels([0.9, 0.1], [1.2, 0.8]) == [0, 0]  # 0.4 × 0.9 / 1.2 > 0.6 × 0.1 / 0.8
    assert compute_labels([0.5, 0.5], [9.0, 1.0]) == [1, 1]  # 0.8 / 9 < 0.2 / 1


def test_uniform_cross_entropy_is_minimal_at_uniform_outputs():
    assert losses.uniform_cross_entropy(LOGITS).item() == pytest.approx(
        -log(0.8 * 0.2 * 0.4 * 0.6) / 4
    )
    assert losses.uniform_cross_entropy(torch.zeros(1, 4, 5)).item() == pytest.approx(log(5))
    random_logits = torch.randn(50, 4, 5, generator=torch.Generator().manual_seed(0))
    assert (losses.uniform_cross_entropy(random_logits) > log(5)).all()


def test_mmd_of_two_points_matches_hand_calculation():
    a, b = torch.zeros(1, 1, 2), torch.tensor([[[3.0, 4.0]]])
    expected = sum(2 - 2 * exp(-25 / (2 * (2 * width) ** 2)) for width in (1, 2, 4, 8, 16))
    assert losses.squared_mmd(a, b, torch.tensor([2.0])).item() == pytest.approx(expected, rel=1e-5)
    assert losses.mean_feature_distance(a, b).item() == 3.5


def test_mmd_is_zero_on_equal_batches_and_positive_on_others():
    a, b = torch.randn(2, 20, 9, 4, generator=torch.Generator().manual_seed(0))
    assert losses.squared_mmd(a, a, torch.ones(20)).abs().max() < 1e-5
    assert (losses.squared_mmd(a, b, torch.ones(20)) > 0).all()


def test_entropy_matches_hand_calculation():
    expected = -sum(p * log(p) for p in (0.8, 0.2, 0.4, 0.6)) / 2
    assert losses.entropy(LOGITS).item() == pytest.approx(expected)


def test_kl_divergence_detaches_its_first_argument():
    target, other = LOGITS.clone().requires_grad_(), torch.zeros(1, 2, 2, requires_grad=True)
    loss = losses.kl_divergence(target, other)
    expected = sum(p * log(p / 0.5) for p in (0.8, 0.2, 0.4, 0.6)) / 2
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    loss.backward()
    assert target.grad is None


def test_discriminator_loss_matches_hand_calculation():
    loss = losses.discriminator_loss(torch.tensor([[[2.0]]]), torch.tensor([[[1.0]]]))
    assert loss.item() == pytest.approx((log(1 + exp(-2)) + log(1 + exp(1))) / 2)


def test_mmd_gradient_matches_finite_differences():
    generator = torch.Generator().manual_seed(0)
    first, second = torch.randn(2, 2, 4, 3, dtype=torch.float64, generator=generator)
    scale = torch.tensor([0.5, 2.0], dtype=torch.float64)
    assert torch.autograd.gradcheck(losses.squared_mmd, (first.requires_grad_(), second, scale))
