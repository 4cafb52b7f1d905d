"""A `Scaler` as ONNX nodes."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from dasweep.engine.scaling import MAX_Z_SCORE, ROW_LENGTH, STANDARDIZING_KINDS, Scaler
from dasweep.onnx_export.graph import Graph, build_unsupported_error

MIN_NORM = 1e-12  # a row of zeros stays zero


def convert_scaler(graph: Graph, scaler: Scaler, rows: str) -> str:
    """Add `scaler` to `graph`, and return the scaled `rows`."""
    if scaler.kind == "pixels":
        return rows
    if scaler.kind not in NONLINEARITIES:
        raise build_unsupported_error(f"the scaling '{scaler.kind}'")
    shift, scale = scaler.shift.astype(np.float32), scaler.scale.astype(np.float32)
    rows = NONLINEARITIES[scaler.kind](graph, rows)
    if scaler.kind == "asinh":
        rows = graph.add_node("Asinh", graph.add_node("Mul", rows, scale))
        rows = graph.add_node("Sub", rows, shift)
    else:
        rows = graph.add_node("Mul", graph.add_node("Sub", rows, shift), scale)
    if scaler.kind == "tfidf":
        rows = normalize_rows(graph, rows, ROW_LENGTH)
    if scaler.kind in STANDARDIZING_KINDS:
        rows = graph.add_node("Clip", rows, -MAX_Z_SCORE, MAX_Z_SCORE)
    if scaler.basis.size:
        rows = graph.add_node("MatMul", rows, scaler.basis.astype(np.float32))
        rows = normalize_rows(graph, rows, scaler.basis.shape[1] ** 0.5)
    return rows


def normalize_rows(graph: Graph, rows: str, length: float = 1.0, order: int = 2) -> str:
    """Add to `graph` the `rows`, each scaled to the norm `length`. `order` is 1 or 2."""
    norms = graph.add_node(f"ReduceL{order}", rows, np.array([1]))
    factors = graph.add_node("Div", length, graph.add_node("Max", norms, MIN_NORM))
    return graph.add_node("Mul", rows, factors)


def _apply_signed_log(graph: Graph, rows: str) -> str:
    """ONNX has no log1p, and in float32 the sum with 1 would round small values away."""
    magnitudes = graph.add_node("Cast", graph.add_node("Abs", rows), to=TensorProto.DOUBLE)
    logarithms = graph.add_node("Log", graph.add_node("Add", magnitudes, np.array(1.0)))
    logarithms = graph.add_node("Cast", logarithms, to=TensorProto.FLOAT)
    return graph.add_node("Mul", graph.add_node("Sign", rows), logarithms)


def _apply_hellinger(graph: Graph, rows: str) -> str:
    fractions = normalize_rows(graph, graph.add_node("Abs", rows), order=1)
    return graph.add_node("Mul", graph.add_node("Sign", rows), graph.add_node("Sqrt", fractions))


# What each kind of scaler applies before its shift and its scale.
NONLINEARITIES: dict[str, Callable[[Graph, str], str]] = {
    **dict.fromkeys(("none", "standard", "asinh"), lambda graph, rows: rows),
    "log": _apply_signed_log,
    "tfidf": _apply_signed_log,
    "hellinger": _apply_hellinger,
    "unit": normalize_rows,
}
