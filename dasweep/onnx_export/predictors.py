"""Predictors as ONNX nodes. Each converter maps scaled rows to logits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dasweep.engine.kernel_predictor import KernelPredictor
from dasweep.engine.predictor import Predictor, TorchPredictor
from dasweep.methods.boosted_trees import TreePredictor
from dasweep.methods.classical import LinearPredictor
from dasweep.onnx_export.graph import Graph, build_unsupported_error
from dasweep.onnx_export.networks import convert_network
from dasweep.onnx_export.scalers import convert_scaler, normalize_rows
from dasweep.onnx_export.trees import convert_trees


def convert_predictor(graph: Graph, predictor: Predictor, rows: str) -> str:
    """Add `predictor` and its scaler to `graph`, and return the probabilities of `rows`."""
    if type(predictor) not in CONVERTERS:
        raise build_unsupported_error(f"the predictor {type(predictor).__name__}")
    scaled_rows = convert_scaler(graph, predictor.scaler, rows)
    return graph.add_node("Softmax", CONVERTERS[type(predictor)](graph, predictor, scaled_rows))


def _convert_linear(graph: Graph, predictor: LinearPredictor, rows: str) -> str:
    weight, bias = predictor.weight.astype(np.float32), predictor.bias.astype(np.float32)
    return graph.add_node("Gemm", rows, weight, bias)


def _convert_kernel(graph: Graph, predictor: KernelPredictor, rows: str) -> str:
    projected = graph.add_node("MatMul", rows, predictor.projection.astype(np.float32))
    extended = graph.add_node("Pad", projected, np.array([0, 0, 0, 1]), 1.0)  # a column of ones
    embeddings = normalize_rows(graph, extended)
    cosines = graph.add_node("MatMul", embeddings, predictor.centers.T.astype(np.float32))
    exponents = graph.add_node("Mul", graph.add_node("Sub", cosines, 1.0), 2 * predictor.gamma)
    kernel = graph.add_node("Exp", exponents)
    return graph.add_node("MatMul", kernel, predictor.coefficients.astype(np.float32))


CONVERTERS: dict[type[Predictor], Callable[[Graph, Any, str], str]] = {
    KernelPredictor: _convert_kernel,
    LinearPredictor: _convert_linear,
    TorchPredictor: convert_network,
    TreePredictor: convert_trees,
}
