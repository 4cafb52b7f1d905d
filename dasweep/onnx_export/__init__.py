"""A model as one ONNX graph, from raw values to classes. It requires the `onnx` extra."""

import json

import numpy as np
from onnx import ModelProto, helper

from dasweep.ensemble import MIN_PROBABILITY, Ensemble
from dasweep.model import Model
from dasweep.onnx_export.graph import Graph
from dasweep.onnx_export.predictors import convert_predictor
from dasweep.onnx_export.preprocessors import convert_preprocessor


def convert_model(model: Model) -> ModelProto:
    """Return `model` in ONNX, or raise `BadInput` with the part that cannot be exported."""
    graph = Graph()
    rows = convert_preprocessor(graph, model.preprocessor)
    members = {name: convert_predictor(graph, p, rows) for name, p in model.members.items()}
    probabilities = _convert_ensemble(graph, model.ensemble, members)
    decision_weights = np.asarray(model.ensemble.decision_weights or 1, np.float32)
    scores = graph.add_node("Mul", probabilities, decision_weights)
    class_indices = graph.add_node("ArgMax", scores, axis=1, keepdims=0)
    classes = np.array(model.classes)
    predicted = graph.add_node("Gather", classes, class_indices)
    graph.add_output("predicted", predicted, classes.dtype)
    graph.add_output("probabilities", probabilities, np.float32, len(classes))
    converted = graph.build_model()
    helper.set_model_props(converted, {"classes": json.dumps(classes.tolist())})
    return converted


def _convert_ensemble(graph: Graph, ensemble: Ensemble, members: dict[str, str]) -> str:
    """`Ensemble.combine`, of the probabilities that `members` holds by trial name."""
    terms = [graph.add_node("Mul", members[k], float(w)) for k, w in ensemble.weights.items()]
    total = graph.add_node("Sum", *terms)
    mean = graph.add_node("Div", total, float(sum(ensemble.weights.values())))

    def add_logarithm(probabilities: str) -> str:
        return graph.add_node("Log", graph.add_node("Max", probabilities, MIN_PROBABILITY))

    smoothed = graph.add_node("Add", mean, np.asarray(ensemble.smoothing or 0, np.float32))
    logits = graph.add_node("Div", add_logarithm(smoothed), float(ensemble.temperature))
    if ensemble.correction:
        logits = graph.add_node("Add", logits, add_logarithm(members[ensemble.correction]))
    logits = graph.add_node("Add", logits, np.asarray(ensemble.class_bias or 0, np.float32))
    return graph.add_node("Softmax", logits)
