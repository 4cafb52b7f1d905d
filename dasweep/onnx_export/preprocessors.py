"""A preprocessor as the graph's inputs, and the nodes that turn them into rows."""

import numpy as np
from onnx import TensorProto

from dasweep.data.table import format_name_list
from dasweep.onnx_export.categories import convert_categorical_column
from dasweep.onnx_export.graph import Graph, build_unsupported_error
from dasweep.preprocessing import (
    ImagePreprocessor,
    NumericColumn,
    Preprocessor,
    TabularPreprocessor,
    VectorPreprocessor,
)


def convert_preprocessor(graph: Graph, preprocessor: Preprocessor) -> str:
    """Add the inputs of `preprocessor` to `graph`, and return float32 rows `[row, feature]`."""
    if encoder := getattr(preprocessor, "encoder", None):
        raise build_unsupported_error(f"the pretrained encoder {encoder.name}")
    match preprocessor:
        case VectorPreprocessor():
            return graph.add_input("features", np.float32, preprocessor.width)
        case ImagePreprocessor():
            images = graph.add_input("images", np.uint8, *preprocessor.shape)
            return graph.add_node("Flatten", graph.add_node("Cast", images, to=TensorProto.FLOAT))
        case TabularPreprocessor():
            return _convert_table(graph, preprocessor)
    raise build_unsupported_error(f"the preprocessor {type(preprocessor).__name__}")


def _convert_table(graph: Graph, preprocessor: TabularPreprocessor) -> str:
    if preprocessor.texts:
        raise build_unsupported_error(
            f"text columns ({format_name_list(list(preprocessor.texts))})"
        )
    blocks = [_convert_numbers(graph, preprocessor.numbers)] if preprocessor.numbers else []
    for name, categories in preprocessor.categories.items():
        blocks.append(convert_categorical_column(graph, graph.add_input(name, object), categories))
    return graph.add_node("Concat", *blocks, axis=1)


def _convert_numbers(graph: Graph, numbers: dict[str, NumericColumn]) -> str:
    """The inputs are float64, since float32 would round a timestamp before it is shifted."""
    values = graph.stack_columns([graph.add_input(name, np.float64) for name in numbers])
    columns = list(numbers.values())
    is_missing = graph.add_node(
        "Or", graph.add_node("IsNaN", values), graph.add_node("IsInf", values)
    )
    values = graph.add_node("Where", is_missing, np.array([c.fill for c in columns], float), values)
    values = graph.add_node("Sub", values, np.array([c.shift for c in columns], float))
    values = graph.add_node("Mul", values, np.array([c.scale for c in columns], float))
    blocks = [graph.add_node("Cast", block, to=TensorProto.FLOAT) for block in (values, is_missing)]
    feature_indices = []
    for index, column in enumerate(columns):
        feature_indices.append(index)
        if column.has_missing_indicator:
            feature_indices.append(len(columns) + index)
    features = graph.add_node("Concat", *blocks, axis=1)
    return graph.add_node("Gather", features, np.array(feature_indices), axis=1)
