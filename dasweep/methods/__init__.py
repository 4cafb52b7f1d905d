"""The built-in methods, and everything that the author of a method imports."""

from dasweep.engine import losses
from dasweep.engine.config import bounded_field
from dasweep.engine.networks.layers import BatchedLinear
from dasweep.engine.optimizer import BatchedAdamW
from dasweep.engine.pack import Pack, TrainingStep
from dasweep.engine.predictor import Predictor
from dasweep.engine.scaling import Scaler
from dasweep.engine.types import Features, Logits, PerTrial
from dasweep.methods.base import LossTerm, Method
from dasweep.methods.boosted_trees import BoostedTrees
from dasweep.methods.cdan import Cdan
from dasweep.methods.classical import ClassicalMethod, FittingData, LinearPredictor
from dasweep.methods.contradistinguisher import Contradistinguisher
from dasweep.methods.coral import DeepCoral
from dasweep.methods.dann import Dann
from dasweep.methods.dirt_t import DirtT
from dasweep.methods.logistic_regression import LogisticRegression
from dasweep.methods.mcc import Mcc
from dasweep.methods.naive_bayes_em import NaiveBayesEm
from dasweep.methods.self_training import SelfTraining
from dasweep.methods.source_only import SourceOnly, compute_source_loss
from dasweep.methods.vada import Vada

__all__ = [
    "METHODS",
    "BatchedAdamW",
    "BatchedLinear",
    "ClassicalMethod",
    "Features",
    "FittingData",
    "LinearPredictor",
    "Logits",
    "LossTerm",
    "Method",
    "Pack",
    "PerTrial",
    "Predictor",
    "Scaler",
    "TrainingStep",
    "bounded_field",
    "compute_source_loss",
    "losses",
]

# The gradient methods and the classical ones, by their names in sweep files.
METHODS: dict[str, type[Method]] = {
    "source_only": SourceOnly,
    "cuda": Contradistinguisher,
    "dann": Dann,
    "vada": Vada,
    "dirt_t": DirtT,
    "coral": DeepCoral,
    "cdan": Cdan,
    "mcc": Mcc,
}
CLASSICAL_METHODS: dict[str, type[ClassicalMethod]] = {
    "logistic_regression": LogisticRegression,
    "boosted_trees": BoostedTrees,
    "self_training": SelfTraining,
    "naive_bayes_em": NaiveBayesEm,
}
