"""Label-free selection: scores, label shift, ensembles and the adaptation decision."""

from dasweep.selection.scorers import Scorer

__all__ = ["Scorer"]
