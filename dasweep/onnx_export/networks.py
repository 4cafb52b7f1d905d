"""The built-in networks as ONNX nodes, one for each layer."""

import numpy as np
from torch import nn

from dasweep.engine.networks import ARCHITECTURES, ModuleAdapter
from dasweep.engine.networks.convnet import DropoutWithNoise
from dasweep.engine.predictor import TorchPredictor
from dasweep.onnx_export.graph import Graph, build_unsupported_error


def convert_network(graph: Graph, predictor: TorchPredictor, rows: str) -> str:
    """Add the network of `predictor` to `graph`, and return the logits of `rows`."""
    weights = {name: weight[0].numpy() for name, weight in predictor.weights.items()}
    if predictor.settings.name == "mlp":
        hidden = graph.add_node("Gemm", rows, weights["first.weight"], weights["first.bias"])
        hidden = graph.add_node(predictor.settings.activation.capitalize(), hidden)
        logits = graph.add_node("Gemm", hidden, weights["last.weight"], weights["last.bias"])
    elif predictor.settings.name in ARCHITECTURES:
        logits = _convert_convnet(graph, predictor, rows)
    else:
        raise build_unsupported_error(f"the network {predictor.settings.name}")
    return graph.add_node("Sub", logits, weights["centre"])


def _convert_convnet(graph: Graph, predictor: TorchPredictor, rows: str) -> str:
    network = predictor.get_network()
    assert isinstance(network, ModuleAdapter)
    stack = network.stack
    state: dict[str, dict[str, np.ndarray]] = {}
    for key, attribute_name in stack.attribute_names.items():
        tensor = getattr(stack, attribute_name)[0].detach()
        tensor = tensor.movedim(-1, 1) if key in stack.channels_last_keys else tensor
        layer_name, _, tensor_name = key.rpartition(".")
        state.setdefault(layer_name, {})[tensor_name] = tensor.numpy()
    rows = graph.add_node("Sub", graph.add_node("Div", rows, 127.5), 1.0)
    images = graph.add_node("Reshape", rows, np.array([-1, *predictor.shape]))
    activations = graph.add_node("Transpose", images, perm=[0, 3, 1, 2])
    for name, layer in stack.members[0].named_modules():  # in the order of execution
        if name:
            activations = _convert_layer(graph, layer, state.get(name, {}), activations)
    return activations


def _convert_layer(
    graph: Graph, layer: nn.Module, state: dict[str, np.ndarray], inputs: str
) -> str:
    match layer:
        case nn.Conv2d():
            return graph.add_node("Conv", inputs, state["weight"], pads=layer.padding * 2)
        case nn.BatchNorm2d():
            arrays = [state[name] for name in ("weight", "bias", "running_mean", "running_var")]
            return graph.add_node("BatchNormalization", inputs, *arrays, epsilon=layer.eps)
        case nn.GroupNorm():  # one group for each channel
            ones = np.ones(layer.num_channels, np.float32)
            return graph.add_node(
                "InstanceNormalization", inputs, ones, 0 * ones, epsilon=layer.eps
            )
        case nn.ReLU():
            return graph.add_node("Relu", inputs)
        case nn.LeakyReLU():
            return graph.add_node("LeakyRelu", inputs, alpha=layer.negative_slope)
        case nn.MaxPool2d():
            window = [layer.kernel_size] * 2
            return graph.add_node("MaxPool", inputs, kernel_shape=window, strides=window)
        case nn.AvgPool2d():
            return graph.add_node("GlobalAveragePool", inputs)
        case nn.Linear():
            inputs = graph.add_node("Flatten", inputs)
            return graph.add_node("Gemm", inputs, state["weight"], state["bias"], transB=1)
        case nn.Sequential() | nn.Flatten() | DropoutWithNoise():
            return inputs
    raise build_unsupported_error(f"the layer {type(layer).__name__}")
