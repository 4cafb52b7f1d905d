"""The rule that combines several trials' class probabilities into one prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

MIN_PROBABILITY = 1e-12  # keeps the logarithm finite


@dataclass(frozen=True)
class Ensemble:
    """A weighted mean of probabilities, optionally calibrated.

    Args:
        weights: The weight of each member, by trial name. They need not sum to 1.
        temperature: Divides the logarithm of the mean probabilities.
        class_bias: Added to that quotient, for each class. It corrects the class prior.
        decision_weights: Multiply the probabilities before the argmax, for each class. They move
            the decision threshold, and leave the probabilities as they are.
        smoothing: Added to the mean probabilities before the logarithm, for each class.
        correction: The name of a member, of weight 0, whose log probabilities are added to the
            logits. It is fitted on target labels.
    """

    weights: Mapping[str, float]
    temperature: float = 1.0
    class_bias: Sequence[float] | None = None
    decision_weights: Sequence[float] | None = None
    smoothing: Sequence[float] | None = None
    correction: str | None = None

    @classmethod
    def from_members(cls, members: Iterable[object]) -> Self:
        """Return the unweighted mean of `members`, which are trials or their names."""
        return cls(dict.fromkeys(map(str, members), 1.0))

    def combine(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return `[row, class]`, from each member's `probabilities` by trial name."""
        total = sum(np.float32(weight) * probabilities[k] for k, weight in self.weights.items())
        mean = np.asarray(total) / np.float32(sum(self.weights.values()))
        if self.temperature == 1 and not (self.class_bias or self.smoothing or self.correction):
            return mean
        smoothed = mean + np.asarray(self.smoothing or 0)
        logits = np.log(smoothed.clip(MIN_PROBABILITY)) / self.temperature
        if self.correction:
            logits += np.log(probabilities[self.correction].clip(MIN_PROBABILITY))
        return softmax(logits + np.asarray(self.class_bias or 0), -1).astype(np.float32)

    def predict_labels(self, combined: np.ndarray) -> np.ndarray:
        """Return the class index of each row of the `combined` probabilities."""
        return (combined * np.asarray(self.decision_weights or 1, np.float32)).argmax(-1)
