"""Saved models: what they accept, what they store, and models of format 1."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dasweep.batch_prediction import predict_file
from dasweep.cli import main
from dasweep.errors import BadInput
from dasweep.model import Model
from tests.commands import extract_format1
from tests.table_files import Workspace


@pytest.fixture(scope="module")
def format1(tmp_path_factory):
    return extract_format1(tmp_path_factory.mktemp("format1"))


@pytest.mark.parametrize(
    ("run", "target"), [("table_run", "target.csv"), ("image_run", "target_images.npz")]
)
def test_format_1_model_predicts_as_before(format1, run, target):
    expected = pd.read_parquet(format1 / run / "predictions" / "source__target.parquet")
    model = Model.load(format1 / run)
    assert model.predict(format1 / target).tolist() == expected.predicted.tolist()
    # Images may run in bfloat16, depending on the CPU.
    tolerance = 1e-5 if run == "table_run" else 0.02
    confidences = model.predict_proba(format1 / target).max(1)
    np.testing.assert_allclose(confidences, expected.confidence, atol=tolerance)


def test_preprocessed_rows_have_the_fingerprints_of_format_1(format1):
    workspace = Workspace(format1)
    splits = (workspace.open_split(f"{name}.csv", label="mood") for name in ("source", "target"))
    data = workspace.preprocess(*splits, words=40)
    manifest = (format1 / "table_run" / "run.json").read_text()
    for split in (data.source, data.target.train):
        assert split.metadata.digest in manifest and split.labels.digest in manifest


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_dict("list"),
        lambda frame: dict(frame.items()),
        lambda frame: frame.to_dict("records"),
        pa.Table.from_pandas,
    ],
)
def test_columns_and_records_are_tables(format1, convert):
    model, frame = Model.load(format1 / "table_run"), pd.read_csv(format1 / "target.csv")
    np.testing.assert_array_equal(model.predict_proba(convert(frame)), model.predict_proba(frame))


def test_single_record_gives_one_prediction(format1):
    record = {"text": "awful refund", "wait": 9, "desk": "north"}
    assert Model.load(format1 / "table_run").predict(record).tolist() == ["angry"]


def test_changed_weights_fail_the_checksum(format1, tmp_path):
    Model.load(format1 / "table_run").save(tmp_path)
    weights = (tmp_path / "weights.safetensors").read_bytes()
    (tmp_path / "weights.safetensors").write_bytes(weights[:-64] + bytes([1]) * 64)
    with pytest.raises(BadInput, match="weights.safetensors .*checksum"):
        Model.load(tmp_path)


def test_later_model_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(BadInput, match="format 3: upgrade"):
        Model.load(tmp_path)


def test_predict_file_applies_the_decision_weights(format1, tmp_path):
    model = Model.load(format1 / "table_run")
    model = replace(model, ensemble=replace(model.ensemble, decision_weights=[0, 1]))
    predict_file(model, format1 / "target.csv", tmp_path / "p.csv", {})
    assert set(pd.read_csv(tmp_path / "p.csv").predicted) == {"calm"}


def test_model_stores_the_read_options_of_its_run(tmp_path):
    rows = "".join(
        f"{1 + i % 9},{i:03};{'Zürich' if i % 3 else 'Genève'};{i % 9 > 4}\n" for i in range(40)
    )
    (data_path := tmp_path / "a.csv").write_bytes(rows.encode("cp1252"))
    options = ["--encoding=cp1252", "--header=size,town,label", "--decimal=,", "--local"]
    settings = ["methods={source_only: {trials: 1}}", "train.steps=5"]
    assert main(["adapt", *[str(data_path)] * 2, f"--out={tmp_path}/run", *options, *settings]) == 0
    predict_file(Model.load(tmp_path / "run"), data_path, tmp_path / "p.csv", {})
    expected = pd.read_csv(tmp_path / "run" / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv"), expected)
