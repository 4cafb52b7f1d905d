"""ONNX export: ONNX Runtime gives the predictions of `Model`."""

import json
import subprocess
import sys
from dataclasses import fields, replace
from typing import get_args, get_type_hints

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch

from dasweep.cli import main
from dasweep.engine.config import ModelConfig
from dasweep.engine.kernel_predictor import KernelPredictor, embed_rows
from dasweep.engine.networks import ARCHITECTURES, build_network
from dasweep.engine.predictor import TorchPredictor
from dasweep.engine.rng import StatelessRng
from dasweep.engine.scaling import Scaler
from dasweep.ensemble import Ensemble
from dasweep.errors import BadInput
from dasweep.methods import CLASSICAL_METHODS
from dasweep.methods.boosted_trees import BoostedTrees
from dasweep.methods.classical import FittingData, LinearPredictor
from dasweep.model import Model
from dasweep.onnx_export import convert_model
from dasweep.preprocessing import (
    ImageEmbedder,
    ImagePreprocessor,
    NumericColumn,
    PretrainedEncoder,
    TabularPreprocessor,
    VectorPreprocessor,
)
from dasweep.registry import PREDICTORS

CLASSES = ["cat", "dog", "émeu"]
FEATURE_COUNT = 6
VECTORS = VectorPreprocessor(FEATURE_COUNT)
SETTINGS_CLASSES = [ModelConfig, *(method.Settings for method in CLASSICAL_METHODS.values())]
SCALINGS = {
    kind for cls in SETTINGS_CLASSES for kind in get_args(get_type_hints(cls).get("scaling"))
}
SERVING_SCRIPT = """
import json, sys
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = {name: np.array(values) for name, values in json.load(sys.stdin).items()}
outputs = session.run(["predicted", "probabilities"], inputs)
assert not {"torch", "dasweep"} & set(sys.modules)
print(json.dumps([output.tolist() for output in outputs]))
"""


def sample_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def make_identity_scaler(feature_count=FEATURE_COUNT):
    return Scaler.fit_kind("none", np.zeros((1, feature_count)))


def make_linear(feature_count=FEATURE_COUNT, class_count=3, seed=0):
    weight = sample_normal(feature_count, class_count, seed=seed) / 2
    return LinearPredictor(make_identity_scaler(feature_count), weight, sample_normal(class_count))


def make_kernel():
    projection = sample_normal(FEATURE_COUNT, 4) / 3
    centers = embed_rows(sample_normal(9, FEATURE_COUNT), projection)
    return KernelPredictor(make_identity_scaler(), projection, centers, 1.5, sample_normal(9, 3))


def make_trees(row_count=200):
    rows = sample_normal(row_count, FEATURE_COUNT)
    data = FittingData(rows, rows[:, :3].argmax(1), rows, 3)
    return BoostedTrees(data).fit(BoostedTrees.Settings(iterations=10), seed=0)


def make_network(rows=None, shape=(FEATURE_COUNT,), name="mlp", **settings):
    """No bias, batch-norm statistic or logit offset keeps its initial value."""
    rows = sample_normal(50, *shape) if rows is None else rows
    config = ModelConfig(name=name, **settings)
    network = build_network([config], shape, 3, StatelessRng([0], torch.device("cpu")))
    for index, parameter in enumerate(network.parameters()):
        parameter.data += torch.tensor(sample_normal(*parameter.shape, seed=index)) / 20
    scaler = Scaler.fit(config, [rows])
    network.update_batch_norm(scaler(rows))
    network.update_logit_center(network.predict_logits(scaler(rows)))
    return TorchPredictor(config, shape, scaler, network.state_dict())


PREDICTOR_FACTORIES = {
    "kernel": make_kernel,
    "lightgbm": make_trees,
    "linear": make_linear,
    "network": make_network,
}


def make_model(predictor, preprocessor=VECTORS, classes=CLASSES):
    return Model(classes, preprocessor, {"a": predictor}, Ensemble({"a": 1}))


def make_table_model(numbers=None, categories=None, texts=None):
    preprocessor = TabularPreprocessor(numbers or {}, categories or {}, texts or {}, {})
    return make_model(make_linear(*preprocessor.shape), preprocessor)


def create_session(model):
    converted = convert_model(model)
    onnx.checker.check_model(converted, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(converted.SerializeToString(), options)


def assert_same_predictions(model, data=None, inputs=None):
    data = sample_normal(100, FEATURE_COUNT) if data is None else data
    predicted, probabilities = create_session(model).run(None, inputs or {"features": data})
    expected = model.predict_proba(data)
    np.testing.assert_allclose(probabilities, expected, atol=2e-5, equal_nan=False)
    assert list(map(repr, predicted.tolist())) == list(map(repr, model.predict(data).tolist()))


@pytest.mark.parametrize("stored_name", PREDICTORS)
def test_every_stored_predictor_is_exported(stored_name):
    assert_same_predictions(make_model(PREDICTOR_FACTORIES[stored_name]()))


@pytest.mark.parametrize("method", CLASSICAL_METHODS.values())
def test_every_classical_method_is_exported(method):
    rows = abs(sample_normal(100, FEATURE_COUNT))
    data = FittingData(rows, rows[:, :3].argmax(1), rows * 1.2, 3)
    assert_same_predictions(make_model(method(data).fit(method.Settings(), seed=0)), rows)


@pytest.mark.parametrize("component_count", [0, 4])
@pytest.mark.parametrize("kind", sorted(SCALINGS))
def test_every_scaling_is_exported(kind, component_count):
    rows = sample_normal(100, FEATURE_COUNT) + 0.5
    scaler = Scaler.fit_kind(kind, rows)
    scaler = replace(
        scaler,
        shift=scaler.shift + sample_normal(FEATURE_COUNT) / 10,
        scale=scaler.scale * np.linspace(0.5, 2, FEATURE_COUNT, dtype=np.float32),
        basis=sample_normal(FEATURE_COUNT, component_count),
    )
    rows[0], rows[1, :2] = 0, (40, -40)  # a norm of zero, and values that are clipped
    predictor = replace(make_linear(component_count or FEATURE_COUNT), scaler=scaler)
    assert_same_predictions(make_model(predictor), rows)


def test_tfidf_keeps_the_precision_of_small_values():
    rows = sample_normal(100, FEATURE_COUNT) * 1e-7
    predictor = replace(make_linear(), scaler=Scaler.fit_kind("tfidf", rows))
    assert_same_predictions(make_model(predictor), rows)


def test_trees_without_a_split_are_exported():
    assert_same_predictions(make_model(make_trees(row_count=12)))


@pytest.mark.parametrize("activation", get_args(get_type_hints(ModelConfig)["activation"]))
def test_every_activation_is_exported(activation):
    assert_same_predictions(make_model(make_network(activation=activation)))


@pytest.mark.parametrize(
    ("name", "channels", "instance_norm"),
    [(name, 3, False) for name in ("mlp", *ARCHITECTURES)] + [("usps", 1, True), ("usps", 3, True)],
)
def test_every_image_network_is_exported(name, channels, instance_norm, float32):
    preprocessor = ImagePreprocessor(25, channels)  # odd, so that pooling drops a pixel
    images = np.random.default_rng(0).integers(0, 256, (4, *preprocessor.shape), np.uint8)
    rows = images.reshape(len(images), -1)
    predictor = make_network(rows, preprocessor.shape, name, instance_norm=instance_norm)
    assert_same_predictions(make_model(predictor, preprocessor), images, {"images": images})


@pytest.mark.parametrize("name", [field.name for field in fields(Ensemble)])
def test_every_ensemble_parameter_is_exported(name):
    values = {
        "weights": {"a": 3, "b": 0.5, "c": 0},
        "temperature": 0.6,
        "class_bias": [0.5, -1, 0],
        "decision_weights": [1, 4, 0.3],
        "smoothing": [0.1, 0.02, 0],
        "correction": "c",
    }
    members = {trial: make_linear(seed=seed) for seed, trial in enumerate("abc")}
    ensemble = replace(Ensemble({"a": 1, "b": 1, "c": 0}), **{name: values[name]})
    assert_same_predictions(Model(CLASSES, VECTORS, members, ensemble))
    assert_same_predictions(Model(CLASSES, VECTORS, members, Ensemble(**values)))


@pytest.mark.parametrize("classes", [["007", "Ja"], [-1, 10], [False, True], [0.5, 2.0]])
def test_classes_keep_their_spelling_and_type(classes):
    model = make_model(make_linear(class_count=2), classes=classes)
    assert_same_predictions(model)
    metadata = create_session(model).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == classes


def test_numeric_columns_are_filled_and_shifted_in_float64():
    numbers = {"age": NumericColumn(2.5, True), "time": NumericColumn(1.7e9, False, 1.7e9, 0.1)}
    columns = {
        "age": np.array([1, np.nan, np.inf, -3]),
        "time": 1.7e9 + np.array([1, 7, 9, np.nan]),
    }
    assert_same_predictions(make_table_model(numbers), columns, columns)


@pytest.mark.parametrize(
    "categories",
    [
        ["", "new york", "oslo", "zürich", "strasse", "istanbul", "서울", "ガス", "москва"],
        ["a-b", "a b", "a.b", "(a|b)*", "c++", "l'eau", "none.", "é", "e", "x\ny", "a\\b"],
        ["-1", "0", "0.5", "1", "10", "7", "007"],
        ["no", "yes"],
        ["", "0", "1"],
    ],
)
def test_categories_match_the_same_spellings(categories):
    values = ["", " ", "NA", "None", "?", "unseen", "New_York", "new  york", "newyork", "Zurich"]
    values += [
        "zu\u0308rich",
        "Straße",
        "İstanbul",
        "ＯＳＬＯ",
        "new\xa0york",
        "L’eau",
        "a_b",
        "axb",
    ]
    values += ["1.0", "-1,00", "01", "07", "0,5", "00.5", "100", "0.0", "TRUE", "n", "Oui", "1"]
    for category in categories:
        values += [category, category.upper(), f" {category.title()}\t", f"{category}."]
    columns = {"city": np.array(values, object)}
    assert_same_predictions(make_table_model(categories={"city": categories}), columns, columns)


def test_column_named_like_an_output_gets_a_prefix():
    model = make_table_model({"predicted": NumericColumn(0, False)})
    values = np.array([1.0, -2.0])
    assert_same_predictions(model, {"predicted": values}, {"input:predicted": values})


def test_empty_batch_gives_empty_outputs():
    model = make_table_model({"age": NumericColumn(0, False)}, {"city": ["oslo", "rome"]})
    outputs = create_session(model).run(None, {"age": np.zeros(0), "city": np.zeros(0, object)})
    assert [output.shape for output in outputs] == [(0,), (0, 3)]


class CustomPredictor(LinearPredictor):
    pass


def make_encoder_model():
    values = dict.fromkeys(field.name for field in fields(PretrainedEncoder))
    encoder = PretrainedEncoder(**values | {"name": "timm/resnet18"})
    return make_model(make_linear(), ImageEmbedder(encoder))


@pytest.mark.parametrize(
    ("create_model", "subject"),
    [
        (lambda: make_table_model(texts={"review": ["good"]}), r"text columns \('review'\)"),
        (make_encoder_model, "the pretrained encoder timm/resnet18"),
        (
            lambda: make_model(replace(make_network(), settings=ModelConfig("my:Net"))),
            "the network my:Net",
        ),
        (
            lambda: make_model(CustomPredictor(**vars(make_linear()))),
            "the predictor CustomPredictor",
        ),
        (
            lambda: make_model(replace(make_linear(), scaler=Scaler("rank", None, None))),
            "the scaling 'rank'",
        ),
    ],
)
def test_unsupported_part_is_refused_by_name(create_model, subject):
    with pytest.raises(BadInput, match=f"^cannot export {subject} to ONNX[^\n]*$"):
        convert_model(create_model())


def test_weights_above_the_size_limit_are_refused(monkeypatch):
    monkeypatch.setattr("dasweep.onnx_export.graph.MAX_CONSTANT_BYTES", 100)
    with pytest.raises(BadInput, match="more than 100 bytes"):
        convert_model(make_model(make_linear()))


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """A run of `adapt` with its default methods. The target is `target.csv`, beside it."""
    directory = tmp_path_factory.mktemp("onnx")
    random = np.random.default_rng(0)
    for name, offset in (("source", 0), ("target", 0.4)):
        frame = pd.DataFrame(random.normal(offset, size=(150, 2)), columns=["age", "net income"])
        frame["city"] = random.choice(["Oslo", "São Paulo", ""], len(frame))
        frame["label"] = np.where(frame.age + (frame.city == "Oslo") > 0.5, "Stays", "Leaves")
        frame.loc[::9, "net income"] = np.nan
        frame.to_csv(directory / f"{name}.csv", index=False)
    paths = [f"{directory}/source.csv", f"{directory}/target.csv", f"--out={directory}/run"]
    assert main(["adapt", *paths, "--local", "train.steps=20"]) == 0
    return directory / "run"


@pytest.mark.parametrize("options", [[], ["--trial", "logistic_regression-0-000"]])
def test_exported_file_runs_without_pytorch(table_run, tmp_path, options):
    for name in ("model.onnx", "model"):
        assert main(["export", str(table_run), f"--out={tmp_path / name}", *options]) == 0
    target_path = table_run.with_name("target.csv")
    columns = pd.read_csv(target_path).drop(columns="label").fillna({"city": ""}).to_dict("list")
    command = [sys.executable, "-c", SERVING_SCRIPT, tmp_path / "model.onnx"]
    output = subprocess.check_output(command, input=json.dumps(columns), text=True)
    predicted, probabilities = json.loads(output)
    model = Model.load(tmp_path / "model")
    assert predicted == model.predict(target_path).tolist()
    np.testing.assert_allclose(probabilities, model.predict_proba(target_path), atol=2e-5)


def test_missing_extra_is_named(table_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["export", str(table_run), f"--out={tmp_path}/model.onnx"]) == 2
    assert "[onnx]" in capsys.readouterr().err
