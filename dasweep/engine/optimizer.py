"""AdamW for parameters stacked over trials, with a learning rate for each trial."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dasweep.engine.deferred_gradients import GradientTerm, collect_gradient_terms
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.types import PerTrial

# Each maps the completed fraction of the steps to the learning rate's multiplier.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "staircase": lambda progress: 0.63 ** int(progress * 10),  # the CUDA paper's
}
ADAM_OPTIONS: Any = {
    "beta1": 0.5,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}
# From this many parameters a trial, a CPU is faster with one kernel call for each trial.
MAX_PARAMETER_COUNT = 30_000


class BatchedAdamW(nn.Module):
    """AdamW with the papers' betas, for the parameters `[trial, ...]` of `module`.

    `learning_rates` and `weight_decays` have one value for each trial. Gradients are averaged over
    the workers of `context`. `lr_factors` multiplies the learning rates of some parameters.

    The fused kernel is called directly: `torch.optim` makes a step 50% slower and imports the
    compiler, which costs each worker seconds. The kernel takes one learning rate, so it runs once
    for each trial. Where the call overhead dominates, one call computes all trials' updates.
    """

    def __init__(
        self,
        module: nn.Module,
        context: DistributedContext,
        learning_rates: Sequence[float],
        weight_decays: Sequence[float] = (),
        lr_factors: Mapping[Tensor, PerTrial] | None = None,
    ) -> None:
        super().__init__()
        self.context = context
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        self.weight_decays = weight_decays or [0.0] * len(learning_rates)
        self.learning_rates = torch.tensor(learning_rates, device=context.device).float()
        self.decay_column = torch.tensor(self.weight_decays, device=context.device).float()[:, None]
        self.step_count = nn.Buffer(torch.zeros((), device=context.device))
        self.first_moments = self._register_moments("first_moment")
        self.second_moments = self._register_moments("second_moment")
        # Each distinct factor, with the indices of its weights. Tensors hash by identity.
        self.lr_groups: dict[PerTrial, list[int]] = {}
        ones = torch.ones_like(self.learning_rates)
        for index, weight in enumerate(self.weights):
            self.lr_groups.setdefault((lr_factors or {}).get(weight, ones), []).append(index)

        parameter_count = sum(weight[0].numel() for weight in self.weights)
        is_overhead_bound = context.device.type == "cuda" or parameter_count < MAX_PARAMETER_COUNT
        self.updates: list[Tensor] = []
        if is_overhead_bound and len(learning_rates) > 1 and not lr_factors:
            self.updates = [torch.zeros_like(weight) for weight in self.weights]
        else:
            weights = [weight.detach() for weight in self.weights]
            state = weights, self.first_moments, self.second_moments
            self.trial_states = list(zip(*map(_group_by_trial, state), strict=True))

    def step(
        self, loss: PerTrial, lr_multiplier: Tensor | float = 1.0, retain_graph: bool = False
    ) -> None:
        """Minimize `loss` by one step, at `lr_multiplier` times the learning rates.

        Only this optimizer's parameters change. `retain_graph` allows another backward pass.
        """
        learning_rates = self.learning_rates * lr_multiplier
        total_loss = loss.sum()  # passing `grad_outputs` instead would import SymPy, for 2 s
        self.step_count.add_(1)
        if not self.updates and self.context.world_size == 1:
            with collect_gradient_terms(self.weights) as terms:
                gradients = torch.autograd.grad(
                    total_loss, self.weights, retain_graph=retain_graph, allow_unused=True
                )
            self._update_each_trial(gradients, terms, learning_rates)
            return
        local_gradients = torch.autograd.grad(
            total_loss, self.weights, retain_graph=retain_graph, materialize_grads=True
        )
        means = [mean.contiguous() for mean in self.context.all_reduce_mean(local_gradients)]
        if self.updates:
            self._update_all_trials(means, learning_rates)
        else:
            self._update_each_trial(means, [[] for _ in means], learning_rates)

    def _register_moments(self, prefix: str) -> list[Tensor]:
        moments = [torch.zeros_like(weight) for weight in self.weights]
        for index, moment in enumerate(moments):
            self.register_buffer(f"{prefix}_{index}", moment)
        return moments

    @torch.no_grad()
    def _update_each_trial(
        self,
        gradients: Sequence[Tensor | None],
        deferred_terms: Sequence[Sequence[GradientTerm]],
        learning_rates: PerTrial,
    ) -> None:
        groups = [
            (learning_rates * factors, indices) for factors, indices in self.lr_groups.items()
        ]
        for index, state in enumerate(self.trial_states):
            trials, trial_gradients = slice(index, index + 1), []
            for weight, gradient, terms in zip(state[0], gradients, deferred_terms, strict=True):
                total = None if gradient is None else gradient[trials].contiguous()
                for term in terms:
                    total = term(trials, total)
                trial_gradients.append(torch.zeros_like(weight) if total is None else total)
            for rates, indices in groups:
                group = [[tensors[i] for i in indices] for tensors in (trial_gradients, *state)]
                self._run_fused_kernel(group[0], group[1:], rates[index], self.weight_decays[index])

    def _update_all_trials(self, gradients: Sequence[Tensor], learning_rates: PerTrial) -> None:
        # With lr and weight_decay of 1, the kernel overwrites its parameters with Adam's update.
        state = self.updates, self.first_moments, self.second_moments
        self._run_fused_kernel(gradients, state, lr=1.0, weight_decay=1.0)
        has_decay = any(self.weight_decays)
        lr_column = learning_rates[:, None]
        for weight, update in zip(self.weights, self.updates, strict=True):
            flat_weight, flat_update = weight.detach().flatten(1), update.flatten(1)
            if has_decay:
                flat_update.addcmul_(flat_weight, self.decay_column, value=-1)
            flat_weight.addcmul_(flat_update, lr_column)

    def _run_fused_kernel(self, gradients: Any, state: Any, lr: Any, weight_decay: float) -> None:
        weights, first_moments, second_moments = state
        step_counts = (self.step_count,) * len(gradients)
        torch._fused_adamw_(
            weights,
            gradients,
            first_moments,
            second_moments,
            [],
            step_counts,
            lr=lr,
            weight_decay=weight_decay,
            **ADAM_OPTIONS,
        )


def _group_by_trial(tensors: Iterable[Tensor]) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split(1) for tensor in tensors), strict=True))
