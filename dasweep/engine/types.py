"""Aliases that give the axes of the tensors passed between networks, methods and losses."""

from typing import Annotated

from torch import Tensor

PerTrial = Annotated[Tensor, "trial"]
# The stem's output: an MLP's first layer before its activation, or another network's input.
PreActivations = Annotated[Tensor, "trial row unit"]
Features = Annotated[Tensor, "trial row unit"]
Logits = Annotated[Tensor, "trial row class"]
ClassPrior = Annotated[Tensor, "trial class"]
