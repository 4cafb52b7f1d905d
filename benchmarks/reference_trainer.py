"""One trial as an eager PyTorch loop on dense float32 rows.

It is the benchmarks' baseline and the tests' reference, so it shares only the convolutional layers
with the engine. It does no needless work: unused terms are skipped, no forward pass is repeated,
and Adam is fused.
"""

import copy
import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dasweep.engine.config import TrialConfig
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.engine.networks.convnet import ConvNet, DropoutWithNoise, ImageGenerator
from dasweep.engine.tensors import to_dense_tensor
from dasweep.methods import METHODS

METHOD_NAMES = {method: name for name, method in METHODS.items()}


def to_reference_input(rows: FeatureMatrix, device: str = "cpu") -> Tensor:
    """Return `rows` as dense float32 on `device`, with pixels scaled to [-1, 1]."""
    inputs = to_dense_tensor(rows, torch.device(device))
    return inputs / 127.5 - 1 if inputs.dtype == torch.uint8 else inputs


class ReferenceMlp(nn.Module):
    """The MLP of `trial`, from rows of `shape` to features and `class_count` logits."""

    def __init__(self, trial: TrialConfig, shape: Shape, class_count: int) -> None:
        super().__init__()
        self.first = nn.Linear(math.prod(shape), trial.model.hidden)
        self.last = nn.Linear(trial.model.hidden, class_count)
        self.activation = getattr(torch, trial.model.activation)
        self.centers_logits = trial.model.centre_logits

    @property
    def bias(self) -> Tensor:
        return self.last.bias

    def forward(self, inputs: Tensor, mask: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        features = self.activation(self.first(inputs))
        logits = self.last(features * mask)
        return features, logits - logits.mean(0) + self.bias if self.centers_logits else logits


class ReferenceConvNet(nn.Module):
    """The engine's layers for `trial`, `shape` and `class_count`, in float32 and NCHW layout."""

    def __init__(self, trial: TrialConfig, shape: Shape, class_count: int) -> None:
        super().__init__()
        self.layers = ConvNet(trial.model, shape, class_count)
        self.shape = shape
        self.bias = nn.Parameter(torch.zeros(class_count))
        self.centers_logits = trial.model.centre_logits
        self.dropout_layers = [
            layer for layer in self.layers.modules() if isinstance(layer, DropoutWithNoise)
        ]
        for layer in self.dropout_layers:
            layer.__class__ = ReferenceDropout

    def forward(self, inputs: Tensor, mask: Any = None) -> tuple[Tensor, Tensor]:
        for layer in self.dropout_layers:
            layer.training, layer.cache = mask is not None, mask
        images = inputs.view(-1, *self.shape).permute(0, 3, 1, 2)
        features, logits = self.layers(images.clone(memory_format=torch.contiguous_format))
        if self.centers_logits:
            logits = logits - logits.mean(0) + self.bias
        return features.flatten(1), logits


class ReferenceDropout(DropoutWithNoise):
    """Samples from PyTorch's default generator."""

    def sample_mask_and_noise(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        mask = F.dropout(torch.ones_like(inputs), self.rate)
        return mask, torch.randn_like(inputs) if self.adds_noise else None


class ReferenceTrainer:
    """Trains `trial` on each domain's `rows` of `shape`, and the source's `labels`.

    `class_counts` gives the number of source rows by class name. A method named `x` has its
    adaptation loss in `compute_x_loss`.
    """

    def __init__(
        self,
        trial: TrialConfig,
        rows: Mapping[str, Tensor],
        labels: Tensor,
        class_counts: Mapping[str, int],
        shape: Shape,
    ) -> None:
        self.trial, self.options, self.rows, self.labels = trial, trial.options, rows, labels
        self.method_name = METHOD_NAMES[trial.method]
        self.has_image_input = trial.model.name != "mlp"
        self.device = device = rows["source"].device
        counts = torch.tensor(list(class_counts.values()), device=device)
        self.source_prior = counts / counts.sum()
        network_class = ReferenceConvNet if self.has_image_input else ReferenceMlp
        self.network = network_class(trial, shape, len(class_counts)).to(device)
        self.optimizer = _build_optimizer(self.network, trial.train.lr, trial.train.weight_decay)
        self.ema_network, self.teacher = copy.deepcopy(self.network), copy.deepcopy(self.network)
        width = self.network(rows["source"][:2])[0].shape[1]
        self.projections: list[Tensor] = []
        if self.method_name == "cdan":
            sizes, width = (width, len(counts)), width * len(counts)
            if width > 4096:
                width = 1024
                self.projections = [torch.randn(size, width, device=device) for size in sizes]
        self.discriminator = _build_mlp(width, 100, 1).to(device)
        self.discriminator_optimizer = _build_optimizer(self.discriminator, trial.train.lr)
        if self.method_name == "cuda":
            self._initialize_contradistinguisher(class_counts, shape)

    def run(self) -> Iterator[None]:
        """Train, and yield after every step."""
        batch_size = self.trial.train.batch_size
        for step_index in range(self.trial.train.steps):
            indices = {
                domain: torch.randperm(len(self.rows[domain]), device=self.device)[:batch_size]
                for domain in self.trial.method.domains
            }
            batch = {name: self.rows[name].index_select(0, indices[name]) for name in indices}
            self.train_step(step_index, batch, self.labels[indices.get("source", 0)])
            yield

    def train_step(self, step_index: int, batch: Mapping[str, Tensor], labels: Tensor) -> None:
        """Take step `step_index` on each domain's `batch`, and the source batch's `labels`."""
        train = self.trial.train
        progress = step_index / train.steps
        lr_multipliers = {
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "staircase": 0.63 ** int(10 * progress),
        }
        self.optimizer.param_groups[0]["lr"] = train.lr * lr_multipliers.get(train.schedule, 1)
        ramp = min(1, (step_index + 1) / max(1, train.ramp * train.steps))
        self.step_index, self.batch = step_index, batch
        self.masks = {name: self.sample_mask(name, len(rows)) for name, rows in batch.items()}
        self.passes = {name: self.network(rows, self.masks[name]) for name, rows in batch.items()}
        loss = getattr(self, f"compute_{self.method_name}_loss")(ramp)
        if "source" in batch:
            loss = loss + F.cross_entropy(self.passes["source"][1], labels)
        _minimize_loss(self.optimizer, loss)
        if self.network.centers_logits and "source" in batch:
            mean_probabilities = self.passes["source"][1].detach().softmax(1).mean(0)
            self.network.bias.data += (self.source_prior / mean_probabilities).log() / 2
        remaining_steps = train.steps - step_index - 1
        if remaining_steps % 4 == 0 and (train.average or not remaining_steps):
            pairs = zip(self.ema_network.parameters(), self.network.parameters(), strict=True)
            for average, weight in pairs:
                average.data.lerp_(weight.data, 4 / max(4, train.average * train.steps))

    def sample_noise(self, name: str, row_count: int, width: int) -> Tensor:
        """Return normal noise `[row_count, width]`. Tests substitute the engine's stream `name`."""
        return torch.randn(row_count, width, device=self.device)

    def sample_mask(self, name: str, row_count: int) -> Any:
        """Return dropout for `row_count` rows. Tests substitute the engine's stream `name`."""
        if self.has_image_input:
            return {}  # filled by the first pass that uses it
        ones = torch.ones(row_count, self.trial.model.hidden, device=self.device)
        return F.dropout(ones, self.trial.model.dropout)

    def compute_source_only_loss(self, ramp: float) -> float:
        """Return 0 for any `ramp`: this method has no adaptation loss."""
        return 0.0

    def compute_cuda_loss(self, ramp: float) -> Tensor:
        """Return the contradistinguish terms times `ramp`, plus the terms on fakes."""
        loss = torch.zeros(())
        for domain, (features, logits) in self.passes.items():
            if weight := getattr(self.options, f"{domain}_weight"):
                log_p = logits.log_softmax(1)
                labels = self._compute_pseudo_labels(domain, log_p.detach().exp())
                term = log_p.logsumexp(0)[labels].mean() + F.nll_loss(log_p, labels)
                loss = loss + ramp * weight * term
            if weight := getattr(self.options, f"{domain}_fakes_weight"):
                logits = self._forward_fakes(domain, features.detach())
                loss = loss - weight * logits.log_softmax(1).mean()
        return loss

    def compute_dann_loss(self, ramp: float) -> Tensor:
        """Return the adversarial loss on the features, times `ramp`."""
        source, target = (features for features, _ in self.passes.values())
        return ramp * self._compute_adversarial_loss(source, target)

    def compute_cdan_loss(self, ramp: float) -> Tensor:
        """Return the class-conditional adversarial loss, times `ramp`."""
        inputs = []
        for features, logits in self.passes.values():
            p = logits.softmax(1).detach()
            if self.projections:
                inputs.append((features @ self.projections[0]) * (p @ self.projections[1]) / 32)
            else:
                inputs.append(torch.einsum("rc,rf->rcf", p, features).flatten(1))
        return ramp * self._compute_adversarial_loss(*inputs)

    def compute_coral_loss(self, ramp: float) -> Tensor:
        """Return the distance between the domains' feature covariances, times `ramp`."""
        source, target = (features.T.cov() for features, _ in self.passes.values())
        loss = (source - target).square().sum() / (4 * len(source) ** 2)
        return ramp * self.options.coral_weight * loss

    def compute_mcc_loss(self, ramp: float) -> Tensor:
        """Return the class confusion of the target batch, times `ramp`."""
        p = (self.passes["target"][1] / self.options.temperature).softmax(1)
        weights = 1 + torch.exp(-torch.special.entr(p.detach()).sum(1))
        weights = len(p) * weights / weights.sum()
        confusion = p.T @ (weights[:, None] * p)
        confusion = confusion / confusion.sum(1, keepdim=True)
        loss = (confusion.sum() - confusion.trace()) / len(confusion)
        return ramp * self.options.confusion_weight * loss

    def compute_vada_loss(self, ramp: float) -> Tensor:
        """Return the sum of the adversarial, VAT and entropy terms, times `ramp`."""
        loss = self.compute_dann_loss(ramp) + ramp * self._compute_cluster_loss()
        if self.options.source_weight:
            loss = loss + ramp * self.options.source_weight * self._compute_vat_loss("source")
        return loss

    def compute_dirt_t_loss(self, ramp: float) -> Tensor:
        """Return the VAT and entropy terms times `ramp`, plus the divergence from the teacher."""
        if self.step_index % math.ceil(self.trial.train.steps / self.options.teachers) == 0:
            student = self.ema_network if self.trial.train.average else self.network
            self.teacher.load_state_dict(student.state_dict())
        with torch.no_grad():
            _, teacher_logits = self.teacher(self.batch["target"])
        divergence = _compute_kl(teacher_logits, self.passes["target"][1])
        return ramp * self._compute_cluster_loss() + self.options.teacher_weight * divergence

    def _initialize_contradistinguisher(self, counts: Mapping[str, int], shape: Shape) -> None:
        options = self.options
        target_prior = dict.fromkeys(counts, 1) if options.prior == "uniform" else counts
        if isinstance(options.prior, dict):
            target_prior = options.prior
        batch_count = math.ceil(options.prior_rows / self.trial.train.batch_size)
        self.moments, self.priors, self.generators, self.generator_optimizers = {}, {}, {}, {}
        self.recent_totals: dict[str, deque[Tensor]] = {}
        for domain, prior in {"source": counts, "target": target_prior}.items():
            self.moments[domain] = torch.std_mean(self.rows[domain], 0, correction=0)
            self.priors[domain] = torch.tensor([prior[name] for name in counts], device=self.device)
            self.recent_totals[domain] = deque(maxlen=batch_count)
            generator = (
                ImageGenerator(options.noise_size, options.generator_width, shape)
                if self.has_image_input
                else _build_mlp(options.noise_size, 32, math.prod(shape))
            )
            self.generators[domain] = generator.to(self.device)
            self.generator_optimizers[domain] = _build_optimizer(generator, options.generator_lr)

    def _compute_pseudo_labels(self, domain: str, p: Tensor) -> Tensor:
        prior = self.options.prior if domain == "target" else "source"
        if prior == "none":
            return p.argmax(1)
        self.recent_totals[domain].append(p.sum(0))
        ratio = self.priors[domain] / sum(self.recent_totals[domain])
        return (p * (ratio.sqrt() if prior == "estimated" else ratio)).argmax(1)

    def _forward_fakes(self, domain: str, real: Tensor) -> Tensor:
        """Return the logits of a batch of fakes, and train any generator on the same pass."""
        (deviation, mean), name = self.moments[domain], f"{domain}_fakes"
        if self.options.fakes == "gaussian":
            rows = self.sample_noise(name, len(real), len(mean)).mul_(deviation).add_(mean)
            return self.network(rows, self.sample_mask(name, len(real)))[1]

        def compute_kernel(a: Tensor, b: Tensor) -> Tensor:
            distance = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
            widths = [w * self.options.kernel_scale for w in (1, 2, 4, 8, 16)]
            return torch.stack([torch.exp(-distance / (2 * w * w)).mean() for w in widths]).sum()

        rows = self.generators[domain](self.sample_noise(name, len(real), self.options.noise_size))
        rows = rows if self.has_image_input else torch.addcmul(mean, rows, deviation)
        fake, logits = self.network(rows, self.sample_mask(name, len(real)))
        mmd = compute_kernel(fake, fake) + compute_kernel(real, real)
        mmd = mmd - 2 * compute_kernel(fake, real)
        loss = mmd + F.l1_loss(fake.mean(0), real.mean(0))
        _minimize_loss(self.generator_optimizers[domain], loss, retain_graph=True)
        return logits

    def _compute_adversarial_loss(self, source: Tensor, target: Tensor) -> Tensor:
        if not self.options.domain_weight:
            return torch.zeros(())

        def compute_logistic_loss(positive: Tensor, negative: Tensor) -> Tensor:
            positive_loss = F.softplus(-self.discriminator(positive)).mean()
            return (positive_loss + F.softplus(self.discriminator(negative)).mean()) / 2

        loss = compute_logistic_loss(source.detach(), target.detach())
        _minimize_loss(self.discriminator_optimizer, loss)
        return self.options.domain_weight * compute_logistic_loss(target, source)

    def _compute_cluster_loss(self) -> Tensor:
        if not self.options.target_weight:
            return torch.zeros(())
        logits = self.passes["target"][1]
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
        return self.options.target_weight * (self._compute_vat_loss("target") + entropy)

    def _compute_vat_loss(self, domain: str) -> Tensor:
        rows, mask, clean = self.batch[domain], self.masks[domain], self.passes[domain][1]

        def perturb(direction: Tensor, norm: float) -> Tensor:
            scale = norm / direction.norm(dim=1, keepdim=True).clamp_min(1e-20)
            return torch.addcmul(rows, direction, scale)

        probe = perturb(self.sample_noise(f"vat/{domain}", *rows.shape), 0.1 * self.options.radius)
        divergence = _compute_kl(clean, self.network(probe.requires_grad_(), mask)[1])
        (direction,) = torch.autograd.grad(divergence, probe)
        return _compute_kl(clean, self.network(perturb(direction, self.options.radius), mask)[1])


def _build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    layers = nn.Linear(input_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, output_size)
    return nn.Sequential(*layers)


def _build_optimizer(module: nn.Module, lr: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(module.parameters(), lr, (0.5, 0.999), weight_decay=decay, fused=True)


def _minimize_loss(
    optimizer: torch.optim.Optimizer, loss: Tensor, retain_graph: bool = False
) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"], retain_graph=retain_graph)
    optimizer.step()


def _compute_kl(target_logits: Tensor, logits: Tensor) -> Tensor:
    target = target_logits.detach().log_softmax(1)
    return F.kl_div(logits.log_softmax(1), target, reduction="batchmean", log_target=True)
