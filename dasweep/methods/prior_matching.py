"""The hypotheses on the target's class prior that the iterative classical methods choose from."""

from typing import Literal

import numpy as np
from scipy.special import softmax

from dasweep.methods.classical import FittingData

# free: the prior is re-estimated in every iteration. fixed: predictions are made to follow the
# assumed prior. initial: fixed for the first half of the iterations, and then free.
PriorMode = Literal["free", "initial", "fixed"]

ITERATION_COUNT = 10
SINKHORN_ITERATION_COUNT = 30
MAX_LOGIT_DEVIATION = 4  # Sinkhorn scaling converges slowly on larger logits
MAX_MEDIAN_MARGIN = 3  # a probability of 0.95 between two classes


def get_assumed_prior(data: FittingData) -> np.ndarray:
    """Return the estimated target prior of `data`, or without one the source's."""
    return data.source_prior if data.target_prior is None else np.array(data.target_prior)


def is_prior_enforced(mode: PriorMode, iteration: int) -> bool:
    """Return whether the predictions of `iteration` follow the assumed prior under `mode`."""
    return mode == "fixed" or (mode == "initial" and iteration < ITERATION_COUNT // 2)


def compute_prior_matching_bias(logits: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the bias for `logits[row, class]` under which the mean probabilities are `prior`."""
    temperature = max(1, float(logits.std(1).mean()) / MAX_LOGIT_DEVIATION)
    probabilities = softmax(logits.astype(np.float64) / temperature, 1)
    factors = np.ones(len(prior))  # exp(bias), so that an iteration is two matrix-vector products
    for _ in range(SINKHORN_ITERATION_COUNT):
        row_sums = probabilities @ factors
        means = factors * (1 / row_sums @ probabilities) / len(logits)
        factors *= (prior + 1e-9) / (means + 1e-9)
    return (np.log(factors) * temperature).astype(logits.dtype)


def compute_margins(logits: np.ndarray) -> np.ndarray:
    """Return the difference between the two largest of `logits[row, class]`, for each row."""
    top_two = np.partition(logits, -2, axis=1)[:, -2:]
    return top_two[:, 1] - top_two[:, 0]


def compute_temperature(logits: np.ndarray) -> float:
    """Return the divisor for `logits` that reduces the overconfidence from pseudo-labels."""
    return max(1, float(np.median(compute_margins(logits))) / MAX_MEDIAN_MARGIN)
