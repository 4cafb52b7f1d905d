"""A LightGBM model as one TreeEnsemble node."""

from collections import defaultdict

import numpy as np
from onnx import TensorProto, numpy_helper

from dasweep.methods.boosted_trees import TreePredictor
from dasweep.onnx_export.graph import ML_DOMAIN, Graph

# TreeEnsemble has no tree without a split, so both branches of this one lead to the only leaf.
SINGLE_LEAF_TREE = {"split_feature": "0", "threshold": "0", "left_child": "-1", "right_child": "-1"}


def convert_trees(graph: Graph, predictor: TreePredictor, rows: str) -> str:
    """Add the trees of `predictor` to `graph`, and return the logits of `rows`.

    Rows hold no NaN and no categorical feature, so every split is `feature <= threshold`.
    """
    header, *trees = _parse_sections(predictor.model_text)
    class_count = int(header["num_class"])
    attributes: dict[str, list[int]] = defaultdict(list)
    thresholds: list[float] = []
    leaf_values: list[float] = []
    for tree_index, tree in enumerate(trees):
        if tree["num_leaves"] == "1":
            tree |= SINGLE_LEAF_TREE
        attributes["tree_roots"].append(len(thresholds))
        attributes["nodes_featureids"] += map(int, tree["split_feature"].split())
        attributes["leaf_targetids"] += [tree_index % class_count] * int(tree["num_leaves"])
        for branch, key in (("true", "left_child"), ("false", "right_child")):
            children = np.array(tree[key].split(), int)  # the leaf i is stored as ~i
            indices = np.where(
                children < 0, len(leaf_values) + ~children, len(thresholds) + children
            )
            attributes[f"nodes_{branch}nodeids"] += indices.tolist()
            attributes[f"nodes_{branch}leafs"] += (children < 0).astype(int).tolist()
        thresholds += map(float, tree["threshold"].split())
        leaf_values += map(float, tree["leaf_value"].split())
    logits = graph.add_node(
        "TreeEnsemble",
        graph.add_node("Cast", rows, to=TensorProto.DOUBLE),  # as LightGBM compares them
        domain=ML_DOMAIN,
        n_targets=class_count,
        nodes_modes=numpy_helper.from_array(np.zeros(len(thresholds), np.uint8)),  # BRANCH_LEQ
        nodes_splits=numpy_helper.from_array(np.array(thresholds)),
        leaf_weights=numpy_helper.from_array(np.array(leaf_values)),
        **attributes,
    )
    return graph.add_node("Cast", logits, to=TensorProto.FLOAT)


def _parse_sections(model_text: str) -> list[dict[str, str]]:
    """Return the `key=value` lines of the header of `model_text`, and then of each tree."""
    sections = model_text.partition("end of trees")[0].split("\nTree=")
    return [
        dict(line.split("=", 1) for line in section.splitlines() if "=" in line)
        for section in sections
    ]
