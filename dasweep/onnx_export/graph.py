"""An ONNX graph under construction. A value in it is identified by its name."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from dasweep.errors import BadInput

ML_DOMAIN = "ai.onnx.ml"
OPSETS = (helper.make_opsetid("", 21), helper.make_opsetid(ML_DOMAIN, 5))
INTERNAL_PREFIX = "dasweep/"
OUTPUT_NAMES = ("predicted", "probabilities")
MAX_CONSTANT_BYTES = 2_000_000_000  # a protobuf message holds 2 GiB

type Operand = str | float | np.ndarray  # a value's name, a float32 scalar, or a constant


def build_unsupported_error(subject: str) -> BadInput:
    """Return the error for `subject`, a part of a model that has no ONNX equivalent."""
    return BadInput(f"cannot export {subject} to ONNX. Give --out a directory instead")


class Graph:
    """Collects inputs, nodes and outputs. Equal constants are stored once."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[object, ...], onnx.TensorProto] = {}
        self._constant_bytes = 0
        self._names = (f"{INTERNAL_PREFIX}{index}" for index in itertools.count())

    def add_input(self, name: str, dtype: DTypeLike, *row_shape: int) -> str:
        """Add the input `name`, of `dtype` and shape `[row, *row_shape]`, and return its value."""
        if not name or name in OUTPUT_NAMES or name.startswith(INTERNAL_PREFIX):
            name = f"input:{name}"  # names are unique across a graph
        self._inputs.append(_describe_value(name, dtype, row_shape))
        return name

    def add_output(self, name: str, value: str, dtype: DTypeLike, *row_shape: int) -> None:
        """Make `value`, of `dtype` and shape `[row, *row_shape]`, the output `name`."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_describe_value(name, dtype, row_shape))

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Apply `operator` with `attributes` to `operands`, and return its first output."""
        return self.add_multi_output_node(operator, 1, *operands, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *operands: Operand, **attributes: Any
    ) -> list[str]:
        """Apply `operator` with `attributes` to `operands`, and return `output_count` outputs."""
        inputs = [o if isinstance(o, str) else self._add_constant(o) for o in operands]
        outputs = list(itertools.islice(self._names, output_count))
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def stack_columns(self, columns: Sequence[str]) -> str:
        """Return the matrix `[row, column]` of the vectors `columns`."""
        matrices = [self.add_node("Unsqueeze", column, np.array([1])) for column in columns]
        return self.add_node("Concat", *matrices, axis=1)

    def build_model(self) -> onnx.ModelProto:
        """Return the graph as a model, in the oldest file format that has its operators."""
        constants = list(self._constants.values())
        graph = helper.make_graph(self._nodes, "dasweep", self._inputs, self._outputs, constants)
        return helper.make_model_gen_version(graph, opset_imports=OPSETS, producer_name="dasweep")

    def _add_constant(self, value: float | np.ndarray) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            self._constant_bytes += array.nbytes
            if self._constant_bytes > MAX_CONSTANT_BYTES:
                raise build_unsupported_error(f"more than {MAX_CONSTANT_BYTES:,} bytes of weights")
            self._constants[key] = numpy_helper.from_array(array, next(self._names))
        return self._constants[key].name


def _describe_value(name: str, dtype: DTypeLike, row_shape: Sequence[int]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, ["row", *row_shape])
