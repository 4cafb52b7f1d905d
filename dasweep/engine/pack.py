"""A pack: trials that share their batches and kernel calls. It is a method's view of the engine."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dasweep.engine import augmentation, networks
from dasweep.engine.config import TrialConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.losses import log_softmax
from dasweep.engine.networks.base import BatchedNetwork
from dasweep.engine.predictor import TorchPredictor
from dasweep.engine.rng import StatelessRng, derive_seed
from dasweep.engine.scaling import fit_scalers, is_sparse_data
from dasweep.engine.tensors import DeviceRows, concatenate_rows, to_dense_tensor
from dasweep.engine.training_data import LabeledBatch, TrainingData
from dasweep.engine.types import Features, Logits, PerTrial, PreActivations

# A GPU holds sparse domains as dense tensors below this many elements: 1 GiB of float32.
MAX_DENSE_GPU_ELEMENTS = 2**28


@dataclass(frozen=True)
class ForwardOutput:
    """One forward pass. `logits` and `features` cover the global batch.

    `pre_activations`, `dropout` and `local_features` cover this worker's rows.
    """

    logits: Logits
    pre_activations: PreActivations
    dropout: Any
    local_features: Features
    context: DistributedContext

    @cached_property
    def features(self) -> Features:
        """The features of the global batch, gathered from all workers."""
        return self.context.all_gather(self.local_features)


@dataclass(frozen=True)
class TrainingStep:
    """The input of a method's losses.

    Attributes:
        index: The step's index from 0, as a tensor on the device.
        rows: This worker's rows, by domain.
        passes: The forward pass over each domain's batch.
        labels: The class indices of the global source batch, if the method trains on the source.
        constants: The pre-activations `[trial, 1, unit]` of each `Pack.add_constant_row`, by name.
    """

    index: Tensor
    rows: Mapping[str, DeviceRows]
    passes: Mapping[str, ForwardOutput]
    labels: Tensor | None
    constants: Mapping[str, PreActivations]


class Pack:
    """The networks, batches and noise of trials that train together.

    Args:
        trials: Configurations with the same `structure`.
        task: The rows to train on.
        domains: The domains to sample batches from: "source", "target" or both.
        context: The worker's device and process group.
        parent: A trained model whose weights and scaler every trial starts from.
    """

    def __init__(
        self,
        trials: Sequence[TrialConfig],
        task: TrainingData,
        domains: Sequence[str],
        context: DistributedContext,
        parent: TorchPredictor | None = None,
    ) -> None:
        self.trials = trials
        self.task = task
        self.domains = domains
        self.context = context
        self.class_count = len(task.source_counts)
        self.rng = StatelessRng([trial.seed for trial in trials], context.device)
        self.shared_rng = StatelessRng([task.seed], context.device)
        self.shared_rng.step = self.rng.step
        self._hyperparameters: dict[str, PerTrial] = {}
        self._constant_rows: dict[str, DeviceRows] = {}
        self.local_batch_sizes = {
            name: min(trials[0].train.batch_size, domain.row_count) // context.world_size
            for name, domain in task.domains.items()
        }
        self._initialize_priors()
        self._initialize_inputs(parent)
        self._initialize_networks(parent)

    @property
    def uses_cuda_graph(self) -> bool:
        """Whether the training step is captured in a CUDA graph."""
        is_single_gpu = self.context.device.type == "cuda" and self.context.world_size == 1
        is_capturable = self.network.supports_cuda_graph and not self.is_sparse
        return is_single_gpu and self.context.graphs and is_capturable

    def to_tensor(self, values: Sequence[object] | np.ndarray) -> Tensor:
        """Return `values` as a float32 tensor on the pack's device."""
        return torch.tensor(np.array(values), dtype=torch.float32, device=self.context.device)

    def get_hyperparameter(self, name: str) -> PerTrial:
        """Return every trial's value of the method's setting `name`."""
        if name not in self._hyperparameters:
            values = [getattr(trial.options, name) for trial in self.trials]
            self._hyperparameters[name] = self.to_tensor(values)
        return self._hyperparameters[name]

    def is_enabled(self, name: str) -> bool:
        """Return whether the setting `name` is non-zero in any trial. Use it to skip loss terms."""
        return any(getattr(trial.options, name) for trial in self.trials)

    def sample_noise(self, name: str, domain: str, width: int) -> Tensor:
        """Return standard normal noise `[1, row, width]` for this worker's rows of `domain`.

        It depends only on `name`, the task's seed and the step, so all trials share it.
        """
        row_count = self.local_batch_sizes[domain] * self.context.world_size
        return self.context.get_local_slice(self.shared_rng.sample_normal(name, row_count, width))

    def add_constant_row(self, name: str, row: np.ndarray) -> None:
        """Run the stem on the scaled `row` with every batch: see `TrainingStep.constants[name]`.

        That saves a pass over the stem's weights, and one over their gradient.
        """
        self._constant_rows[name] = self._to_device(sparse.csr_array(row[None]))

    def forward_with_dropout(self, name: str, pre_activations: PreActivations) -> ForwardOutput:
        """Run the head on `pre_activations`, with a new dropout mask for each `name` and step."""
        row_count = pre_activations.shape[1]
        dropout = self.network.sample_dropout(self.rng, f"dropout/{name}", row_count, self.context)
        return self.forward_head(pre_activations, dropout)

    def forward_head(
        self,
        pre_activations: PreActivations,
        dropout: Any = None,
        network: BatchedNetwork | None = None,
    ) -> ForwardOutput:
        """Run the head of `network`, by default the pack's, on `pre_activations`.

        `dropout` is that of an earlier `ForwardOutput`, or None for no dropout.
        """
        network = network or self.network
        features, local_logits = network.forward_head(pre_activations, dropout)
        logits = network.center_logits(self.context.all_gather(local_logits))
        return ForwardOutput(logits, pre_activations, dropout, features, self.context)

    def iterate_batches(self, start_step: int = 0) -> Iterator[dict[str, DeviceRows]]:
        """Yield each step's rows by domain, and the source's `labels`, from `start_step` on.

        It also advances the step of the pack's random number generators.
        """
        streams = {
            name: self.task.domains[name].shard.iterate_batches(
                self.local_batch_sizes[name],
                derive_seed(self.task.seed, name, self.context.rank),
                start_step,
                partial(self._prepare_rows, name),
            )
            for name in self.domains
        }
        for step_index in range(start_step, self.trials[0].train.steps):
            self.rng.step.fill_(step_index)
            batches = {name: next(stream) for name, stream in streams.items()}
            tensors = {}
            if "source" in batches:
                source = batches["source"] = self._resample_to_prior(batches["source"])
                tensors["labels"] = torch.tensor(source.labels, device=self.context.device)
            yield tensors | {name: batch.rows for name, batch in batches.items()}

    def forward_batch(self, batch: Mapping[str, DeviceRows]) -> TrainingStep:
        """Run the network on `batch`, an item of `iterate_batches`."""
        rows = {name: self._augment_rows(name, batch[name]) for name in self.domains}
        # All rows share one matrix product, and so one dense gradient.
        inputs = [*rows.values(), *self._constant_rows.values()]
        pre_activations = self.network.forward_stem(concatenate_rows(inputs))
        row_counts = [each.shape[0] for each in inputs]
        parts = pre_activations.split(row_counts, 1) if len(inputs) > 1 else [pre_activations]
        passes = {
            name: self.forward_with_dropout(name, part)
            for name, part in zip(rows, parts[: len(rows)], strict=True)
        }
        constants = dict(zip(self._constant_rows, parts[len(rows) :], strict=True))
        labels = batch.get("labels")
        if labels is not None and self.context.world_size > 1:
            labels = self.context.all_gather(labels[None])[0]
        return TrainingStep(self.rng.step, rows, passes, labels, constants)

    def update_logit_bias(self, step: TrainingStep) -> None:
        """Move the bias of centered logits so that the mean output of `step` matches the prior.

        That bias minimizes the source loss, but Adam changes it by at most the learning rate in a
        step. In a short run, centering would therefore force a uniform prior on imbalanced classes.
        """
        if self.centering_prior is None:
            return
        logits = step.passes[self.domains[0]].logits.detach()
        mean_probabilities = log_softmax(logits).exp().mean(1, keepdim=True).clamp_min(1e-6)
        log_ratio = (self.centering_prior / mean_probabilities).log()
        self.network.get_logit_bias().detach().add_(log_ratio, alpha=0.5)

    def _initialize_priors(self) -> None:
        trial, target_prior = self.trials[0], self.task.target_prior
        class_counts = np.array(list(self.task.source_counts.values()), float)
        self.source_prior = class_counts / class_counts.sum()  # of the batches, after resampling
        self.class_weights = None  # each class's resampling weight, or None for no resampling
        if trial.train.match_shares and target_prior:
            class_weights = target_prior / self.source_prior
            self.class_weights = None if np.allclose(class_weights, 1) else class_weights
            self.source_prior = np.array(target_prior)
        prior = self.source_prior if "source" in self.domains else target_prior
        self.centering_prior = None
        if trial.model.centre_logits and prior is not None:
            self.centering_prior = self.to_tensor([prior])

    def _initialize_inputs(self, parent: TorchPredictor | None) -> None:
        domains = self.task.domains
        samples = {name: domain.sample for name, domain in domains.items()}
        samples["source"] = self._resample_to_prior(samples["source"])
        if parent:
            self.scalers = dict.fromkeys(domains, parent.scaler)
        else:
            training_samples = {name: samples[name] for name in self.domains}
            self.scalers = fit_scalers(self.trials[0].model, training_samples, domains)
        self.samples = {name: self.scalers[name](sample.rows) for name, sample in samples.items()}
        self.has_image_input = self.scalers["target"].kind == "pixels"
        self.shape = self.task.shape if self.has_image_input else self.samples["target"].shape[1:]
        element_count = math.prod(self.shape) * sum(
            domains[name].row_count for name in self.domains
        )
        fits_gpu = self.context.device.type == "cuda" and element_count < MAX_DENSE_GPU_ELEMENTS
        target_rows = self.samples["target"]
        is_mostly_zero = self.trials[0].model.name == "mlp" and is_sparse_data(target_rows)
        self.is_sparse = (sparse.issparse(target_rows) or is_mostly_zero) and not fits_gpu
        if self.is_sparse:  # whatever the storage format of the user's rows
            self.samples = {name: sparse.csr_array(rows) for name, rows in self.samples.items()}

    def _initialize_networks(self, parent: TorchPredictor | None) -> None:
        models = [trial.model for trial in self.trials]
        self.network = networks.build_network(models, self.shape, self.class_count, self.rng)
        if parent:
            for name, tensor in self.network.state_dict().items():
                tensor.copy_(parent.weights[name])
        uses_ema = any(trial.train.average for trial in self.trials)
        # The exponential moving average of the weights, which evaluation and export use.
        self.ema_network = copy.deepcopy(self.network) if uses_ema else self.network

    def _resample_to_prior(self, batch: Any) -> LabeledBatch:
        """Resample the source's `batch` systematically, so that it follows the target's prior."""
        if self.class_weights is None:
            return batch
        cumulative_weights = self.class_weights[batch.labels].cumsum()
        row_count = len(cumulative_weights)
        quantiles = (np.arange(row_count) + 0.5) * cumulative_weights[-1] / row_count
        return batch.select(cumulative_weights.searchsorted(quantiles))

    def _augment_rows(self, domain: str, rows: DeviceRows) -> DeviceRows:
        if not self.has_image_input:
            return rows
        config = self.trials[0].train
        if config.crop_and_flip:
            noise = self.sample_noise(f"crop/{domain}", domain, augmentation.CROP_NOISE_SIZE)[0]
            rows = augmentation.apply_random_crop_and_flip(rows, self.task.shape, noise)
        if config.jitter and domain == "source":
            noise = self.sample_noise(f"jitter/{domain}", domain, augmentation.NOISE_SIZE)[0]
            rows = augmentation.apply_random_affine(rows, self.task.shape, noise)
        if config.invert and domain == "source":
            noise = self.sample_noise(f"invert/{domain}", domain, 1)[0]
            rows = augmentation.apply_random_inversion(rows, noise)
        return rows

    def _prepare_rows(self, domain: str, rows: FeatureMatrix) -> DeviceRows:
        return self._to_device(self.scalers[domain](rows))

    def _to_device(self, scaled_rows: FeatureMatrix) -> DeviceRows:
        if self.is_sparse:
            return sparse.csr_array(scaled_rows)
        return to_dense_tensor(scaled_rows, self.context.device)
