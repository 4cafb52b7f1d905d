"""The training loop."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dasweep.engine.config import TrialConfig
from dasweep.engine.cuda_graph import CudaGraphRunner
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.optimizer import SCHEDULES, BatchedAdamW
from dasweep.engine.pack import Pack, TrainingStep
from dasweep.engine.predictor import TorchPredictor
from dasweep.engine.tensors import DeviceRows
from dasweep.engine.training_data import TrainingData
from dasweep.engine.types import PerTrial

EMA_INTERVAL = 4  # steps between two updates of the exponential moving average
# Evaluations before the last estimate normalization statistics from at most this many rows.
INTERMEDIATE_CALIBRATION_ROW_COUNT = 256


@dataclass(frozen=True)
class EvaluationResult:
    """A pack's metrics and outputs after `step` steps. Every array's first axis is the trial.

    Attributes:
        losses: Each term's mean since the previous evaluation.
        source_accuracy: On the hold-out; NaN if the source is too small to have one.
        target: Probabilities `[trial, row, class]` on the target's sample.
        images: The method's uint8 images `[trial, row, y, x, channel]`, by name.
    """

    step: int
    losses: dict[str, np.ndarray]
    source_accuracy: np.ndarray
    target: np.ndarray
    images: dict[str, np.ndarray]


class Trainer(nn.Module):
    """Trains a pack. Its `state_dict` is a checkpoint from which it resumes after any step.

    `trials`, `task`, `context` and `parent` are those of `Pack`. It evaluates `evaluation_count`
    times, at even intervals that end with the last step, or fewer in a short run of a backbone.
    """

    def __init__(
        self,
        trials: Sequence[TrialConfig],
        task: TrainingData,
        context: DistributedContext,
        parent: TorchPredictor | None = None,
        evaluation_count: int = 10,
    ) -> None:
        super().__init__()
        torch.backends.cudnn.deterministic = True  # so that a resumed trial has the same result
        method_class = trials[0].method
        configs = [trial.train for trial in trials]
        self.pack = pack = Pack(trials, task, method_class.domains, context, parent)
        self.network = pack.network
        self.ema_network = pack.ema_network
        self.method = method_class(pack)
        learning_rates = [config.lr for config in configs]
        weight_decays = [config.weight_decay for config in configs]
        backbone_factors = pack.to_tensor([config.backbone_lr_factor for config in configs])
        lr_factors = dict.fromkeys(pack.network.get_pretrained_weights(), backbone_factors)
        self.optimizer = BatchedAdamW(
            pack.network, context, learning_rates, weight_decays, lr_factors
        )
        self.steps = configs[0].steps
        self.evaluation_count = evaluation_count
        if lr_factors:  # fine-tuning is short, and evaluations would take most of its time
            sample_passes = self.steps * configs[0].batch_size // len(pack.samples["target"])
            self.evaluation_count = min(evaluation_count, max(1, sample_passes // 2))
        self.completed_steps = nn.Buffer(torch.tensor(0))
        self.schedule = SCHEDULES[configs[0].schedule]
        self.lr_multiplier = torch.ones((), device=context.device)
        self.ramp_rate = pack.to_tensor([1 / max(1, each.ramp * self.steps) for each in configs])
        ema_horizons = [max(EMA_INTERVAL, config.average * self.steps) for config in configs]
        self.ema_weight = EMA_INTERVAL / pack.to_tensor(ema_horizons)
        self.hold_out_rows = pack.scalers["source"](task.hold_out_rows)
        self.loss_sums: dict[str, Tensor] = defaultdict(partial(torch.zeros_like, self.ramp_rate))

    def run(self) -> Iterator[EvaluationResult | None]:
        """Train the remaining steps and after each yield its evaluation, or None."""
        pack = self.pack
        start_step = last_evaluated_step = int(self.completed_steps)
        train_step = self._train_step
        if pack.uses_cuda_graph:
            train_step = CudaGraphRunner(train_step, pack.context.device)
        for step_index, batch in enumerate(pack.iterate_batches(start_step), start_step):
            self.lr_multiplier.fill_(self.schedule(step_index / self.steps))
            self.method.on_step_start(step_index)
            train_step(batch)
            step_count = step_index + 1
            self.completed_steps.fill_(step_count)
            if (self.steps - step_count) % EMA_INTERVAL == 0:
                self._update_ema()
            if step_count * self.evaluation_count % self.steps < self.evaluation_count:
                yield self._evaluate(step_count - last_evaluated_step)
                last_evaluated_step = step_count
            else:
                yield None

    def compute_total_loss(self, step: TrainingStep) -> PerTrial:
        """Return the weighted sum of the method's loss terms for `step`, and log each term."""
        terms = list(self.method.compute_losses(step))
        if any(term.ramps for term in terms):
            ramp = torch.addcmul(self.ramp_rate, self.ramp_rate, step.index).clamp_max_(1)
        total = torch.zeros_like(self.ramp_rate)
        for name, loss, weight, ramps in terms:
            self.loss_sums[name] += loss.detach()
            if weight is not None:
                total = total + loss * (weight * ramp if ramps else weight)
        self.loss_sums["total"] += total.detach()
        return total

    def build_predictors(self) -> list[TorchPredictor]:
        """Return each trial's averaged weights, with the last evaluation's normalization."""
        pack = self.pack
        state = {name: tensor.cpu() for name, tensor in self.ema_network.state_dict().items()}
        predictors = []
        for index, trial in enumerate(pack.trials):
            weights = {name: tensor[index, None].clone() for name, tensor in state.items()}
            predictor = TorchPredictor(trial.model, pack.shape, pack.scalers["target"], weights)
            predictors.append(predictor)
        return predictors

    def _train_step(self, batch: Mapping[str, DeviceRows]) -> None:
        step = self.pack.forward_batch(batch)
        self.optimizer.step(self.compute_total_loss(step), self.lr_multiplier)
        self.pack.update_logit_bias(step)

    @torch.no_grad()
    def _update_ema(self) -> None:
        if self.ema_network is self.network:
            return
        pairs = zip(self.ema_network.parameters(), self.network.parameters(), strict=True)
        for average, weight in pairs:
            average.lerp_(weight, self.ema_weight.view(-1, *[1] * (weight.ndim - 1)))

    @torch.no_grad()
    def _evaluate(self, step_count: int) -> EvaluationResult:
        """Evaluate the averaged weights, `step_count` steps after the previous evaluation."""
        pack, network = self.pack, self.ema_network
        losses = {
            name: (total / step_count).cpu().numpy() for name, total in self.loss_sums.items()
        }
        for total in self.loss_sums.values():
            total.zero_()

        source_rows = self._select_calibration_rows("source")
        network.update_batch_norm(source_rows)
        if network.config.centre_logits:
            network.update_logit_center(network.predict_logits(source_rows))
        accuracy = np.full(len(pack.trials), np.nan)
        if len(labels := pack.task.hold_out_labels):
            predicted_labels = network.predict_logits(self.hold_out_rows).argmax(-1)
            accuracy = (predicted_labels.cpu().numpy() == labels).mean(1)

        is_adapted = "target" in pack.domains  # otherwise the source's statistics stay
        if is_adapted:
            network.update_batch_norm(self._select_calibration_rows("target"))
        logits = network.predict_logits(pack.samples["target"])
        if is_adapted and network.config.centre_logits:
            logits = network.update_logit_center(logits)
        probabilities = logits.softmax(-1).cpu().numpy()
        images = self.method.render_images()
        return EvaluationResult(int(self.completed_steps), losses, accuracy, probabilities, images)

    def _select_calibration_rows(self, domain: str) -> FeatureMatrix:
        rows = self.pack.samples[domain]
        if self.completed_steps == self.steps:
            return rows
        return rows[:: math.ceil(rows.shape[0] / INTERMEDIATE_CALIBRATION_ROW_COUNT)]
