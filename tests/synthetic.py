"""Small seeded tasks and trials."""

import math
from dataclasses import fields

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn

from dasweep.engine.config import ModelConfig, TrainConfig, TrialConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.networks import custom
from dasweep.engine.trainer import Trainer
from dasweep.engine.training_data import (
    DomainData,
    InMemoryShard,
    LabeledBatch,
    TrainingData,
    UnlabeledBatch,
)
from dasweep.methods import METHODS

CLASSES = ("a", "b", "c")
DEFAULT_SETTINGS = {"name": "mlp", "hidden": 8, "steps": 6, "batch_size": 24, "lr": 2e-3}

# (method, settings) that together enable every loss term of every method.
MLP_CASES = [(method, {}) for method in METHODS] + [
    ("cuda", {"source_fakes_weight": 0.7, "prior": {"a": 5, "b": 1, "c": 2}, "prior_rows": 40}),
    ("cuda", {"prior": "none", "activation": "sigmoid", "schedule": "staircase"}),
    ("cuda", {"fakes": "generator", "source_fakes_weight": 0.5, "kernel_scale": 0.3}),
    ("vada", {"domain_weight": 2.0, "target_weight": 0.8, "radius": 1.5, "weight_decay": 3.0}),
    ("dirt_t", {"target_weight": 1.0, "teacher_weight": 2.0, "teachers": 2, "average": 0.9}),
    ("coral", {"coral_weight": 3000.0}),
    ("mcc", {"confusion_weight": 20.0, "temperature": 0.5}),
]
GENERATOR_SETTINGS = {"fakes": "generator", "generator_width": 4}
CONVNET_CASES = [(method, {"name": "usps"}) for method in METHODS]
CONVNET_CASES.append(("cuda", GENERATOR_SETTINGS | {"name": "usps"}))

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
parametrize_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", id="gpu", marks=requires_gpu)]
)


def make_word_counts(seed, row_count, width=120, shifted=False):
    """Return word counts and labels. Some words depend on the class, and some on `shifted`."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(CLASSES), row_count, p=[0.45, 0.35, 0.2])
    rates = np.full((row_count, width), 0.03)
    for label in range(len(CLASSES)):
        rates[labels == label, label * 10 : label * 10 + 10] = 0.35
    rates[:, 40 + 5 * shifted : 45 + 5 * shifted] = 0.4
    return sparse.csr_array(rng.poisson(rates).astype(np.float32)), labels


def make_bar_images(seed, row_count, shifted=False):
    """Return 16 × 16 images whose bar's position is the label. `shifted` lowers the contrast."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CLASSES), size=row_count)
    images = rng.integers(60, size=(row_count, 16, 16, 1))
    for label in range(len(CLASSES)):
        images[labels == label, 2 + 5 * label : 4 + 5 * label] += 190
    return (images // 3 + 100 if shifted else images).astype(np.uint8), labels


def build_task(source, labels, target, shape, class_counts):
    """Return the training data, with the last 20 rows of `source` as the hold-out."""
    batch = LabeledBatch(source[:-20], labels[:-20])
    domains = {
        "source": DomainData(InMemoryShard(*batch), len(batch.labels), batch),
        "target": DomainData(InMemoryShard(target), target.shape[0], UnlabeledBatch(target)),
    }
    source_counts = dict(zip(CLASSES, class_counts, strict=True))
    return TrainingData(domains, shape, source[-20:], labels[-20:], source_counts, seed=5)


def make_task(dense=False, width=120):
    source, labels = make_word_counts(0, 160, width)
    target, _ = make_word_counts(1, 100, width, shifted=True)
    if dense:
        source, target = source.toarray(), target.toarray()
    return build_task(source, labels, target, (width,), np.bincount(labels).tolist())


def make_image_task():
    source, labels = make_bar_images(0, 120)
    target, _ = make_bar_images(1, 60, shifted=True)
    return build_task(source.reshape(120, -1), labels, target.reshape(60, -1), (16, 16, 1), [1] * 3)


def make_task_for_network(network, dense=False):
    return make_task(dense) if network == "mlp" else make_image_task()


class SmallNetwork(nn.Module):
    """A custom network for images or vectors, without batch norm or dropout."""

    def __init__(self, shape, classes, width=12):
        super().__init__()
        self.hidden = nn.Linear(math.prod(shape), width)
        self.last = nn.Linear(width, classes)

    def forward(self, inputs):
        features = self.hidden(inputs.view(len(inputs), -1)).tanh()
        return features, self.last(features)


CUSTOM_NETWORK = "tests.synthetic:SmallNetwork"
custom.register_network(CUSTOM_NETWORK)


def make_trial(method, seed=1, **settings):
    method_class = METHODS[method]
    values = {**method_class.defaults, **DEFAULT_SETTINGS, **settings}
    sections = []
    for section in (ModelConfig, TrainConfig, method_class.Settings):
        names = [field.name for field in fields(section) if field.name in values]
        sections.append(section(**{name: values.pop(name) for name in names}))
    assert not values
    return TrialConfig(seed, method_class, *sections)


def run_first_step(pack):
    return pack.forward_batch(next(pack.iterate_batches()))


def train_trials(trials, task=None, context=None, parent=None):
    """Return the finished trainer and its last evaluation."""
    task = task or make_task_for_network(trials[0].model.name)
    trainer = Trainer(trials, task, context or DistributedContext(), parent)
    *_, result = trainer.run()
    return trainer, result
