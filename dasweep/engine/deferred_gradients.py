"""Gradients of a wide layer that are computed one trial at a time, inside the optimizer.

Autograd would write each term of such a gradient for the whole pack, then add the terms, and Adam
would read the sum. On a CPU that memory traffic is a quarter of a step. A deferred gradient is
accumulated in one trial's buffer, which is still in the cache when Adam reads it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

# Returns one term of the gradient for a slice of the trials. If it is given the sum of other terms
# for that slice, it adds to that tensor in place.
GradientTerm = Callable[[slice, Tensor | None], Tensor]

_TERMS_BY_WEIGHT_ID: dict[int, list[GradientTerm]] = {}


@contextmanager
def collect_gradient_terms(weights: Sequence[Tensor]) -> Iterator[list[list[GradientTerm]]]:
    """Yield a list for each of `weights`, which receives the terms deferred within the block."""
    try:
        yield [_TERMS_BY_WEIGHT_ID.setdefault(id(weight), []) for weight in weights]
    finally:
        for weight in weights:
            del _TERMS_BY_WEIGHT_ID[id(weight)]


def defer_gradient(weight: Tensor, term: GradientTerm) -> Tensor | None:
    """Return what a `backward` method returns for `weight`: None if `term` could be deferred."""
    if id(weight) not in _TERMS_BY_WEIGHT_ID:
        return term(slice(None), None)
    # In the order of the forward pass, so that the batch's term allocates the buffer.
    _TERMS_BY_WEIGHT_ID[id(weight)].insert(0, term)
    return None
