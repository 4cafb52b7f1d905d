"""Which preset `adapt` chooses for which data."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dasweep.config.document import ConfigDocument, dump_yaml
from dasweep.config.loader import parse_sweep
from dasweep.config.presets import build_preset, find_uninformative_columns, read_preset
from dasweep.loading import load_tasks
from dasweep.storage.run_directory import RunDirectory
from tests.synthetic import make_word_counts


def parse_preset(path, preset):
    domains = dict.fromkeys("ab", {"train": str(path)})
    text = dump_yaml({"domains": domains, "tasks": ["a->b"]} | preset)
    return parse_sweep(ConfigDocument(text, path.with_name("sweep.yaml")), path.parent)


def load_table(directory, table):
    table.to_parquet(directory / "rows.parquet")
    sweep = parse_preset(directory / "rows.parquet", {"methods": {"source_only": {}}})
    return load_tasks(sweep, sweep.tasks, RunDirectory(directory))[sweep.tasks[0]]


def make_vector_table(rows, labels):
    return pd.DataFrame(rows).add_prefix("x").assign(label=labels)


def make_mixed_table(number_signal, text_signal):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    words = rng.integers(200, size=(1000, 10))
    is_indicative = rng.random((1000, 10)) < text_signal
    words = np.where(is_indicative, 200 + labels[:, None], words)
    notes = [" ".join(f"w{word}" for word in row) for row in words]
    return pd.DataFrame({"x": rng.normal(number_signal * labels), "note": notes, "label": labels})


@pytest.mark.parametrize("name", ["tabular", "embedding", "sparse", "mixed", "image"])
def test_preset_is_a_valid_sweep_with_the_core_methods(tmp_path, name):
    make_mixed_table(1, 0).to_parquet(tmp_path / "rows.parquet")
    sweep = parse_preset(tmp_path / "rows.parquet", read_preset(name))
    assert {"source_only", "cuda", "vada"} <= sweep.groups.keys()


def test_dense_table_of_mostly_zeros_gets_the_sparse_preset(tmp_path):
    rows, labels = make_word_counts(0, 300, 400)
    table = make_vector_table(sparse.csr_array(rows).toarray(), labels)
    assert build_preset(load_table(tmp_path, table)) == read_preset("sparse")


@pytest.mark.parametrize(
    ("feature_count", "class_count", "expected"),
    [(10, 8, "tabular"), (150, 2, "tabular"), (150, 8, "embedding")],
)
def test_dense_rows_get_a_preset_by_width_and_class_count(
    tmp_path, feature_count, class_count, expected
):
    rows = np.random.default_rng(0).normal(size=(200, feature_count))
    data = load_table(tmp_path, make_vector_table(rows, np.arange(200) % class_count))
    assert build_preset(data) == read_preset(expected)


@pytest.mark.parametrize(("number_signal", "expected"), [(0, "sparse"), (1.5, "mixed")])
def test_table_with_informative_text_gets_a_preset_by_its_other_columns(
    tmp_path, number_signal, expected
):
    data = load_table(tmp_path, make_mixed_table(number_signal, text_signal=0.1))
    assert build_preset(data) == read_preset(expected)
    assert find_uninformative_columns(data) == []


def test_random_text_beside_an_informative_number_is_uninformative(tmp_path):
    data = load_table(tmp_path, make_mixed_table(number_signal=1.5, text_signal=0))
    assert find_uninformative_columns(data) == ["note"]
