"""The comparison of source and target inputs, on tables with a known shift."""

import numpy as np
import pandas as pd
import pytest

from dasweep.data.split import DomainSplits, LabeledSplit
from dasweep.preprocessing.config import InputConfig
from dasweep.preprocessing.fitting import TaskPreprocessor
from dasweep.reporting.shift_analysis import analyze_shift
from dasweep.reporting.shift_text import format_shift


def make_table(seed, row_count=1000):
    random = np.random.default_rng(seed)
    words = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    return pd.DataFrame(
        {
            "age": random.uniform(20, 60, row_count).round(2),
            "flag": random.integers(0, 2, row_count),
            "city": random.choice(["bern", "graz", "lyon"], row_count),
            "note": [" ".join(random.choice(words, 8)) for _ in range(row_count)],
            "label": random.choice(["no", "yes"], row_count),
        }
    )


@pytest.fixture
def analyze_table_shift(tmp_path_factory):
    def analyze_tables(source, target):
        splits, directory = [], tmp_path_factory.mktemp("shift")
        for name, table in [("source", source), ("target", target)]:
            table.to_parquet(directory / f"{name}.parquet")
            splits.append(LabeledSplit.from_file(directory / f"{name}.parquet"))
        preprocess = TaskPreprocessor(InputConfig(), directory / "rows", directory / "embeddings")
        return analyze_shift(preprocess("source->target", splits[0], DomainSplits(splits[1])))

    return analyze_tables


@pytest.mark.parametrize("row_count", [30, 300])
def test_samples_of_one_distribution_rarely_show_a_shift(analyze_table_shift, row_count):
    pairs = ((make_table(i, row_count), make_table(100 + i, row_count)) for i in range(20))
    shifts = [analyze_table_shift(*pair) for pair in pairs]
    assert sum(shift.shifted_column_count > 0 for shift in shifts) <= 3  # 1 is expected, at 5%
    assert not any(shift.new_categories for shift in shifts)


def test_shifted_numbers_get_their_histogram_and_out_of_range_fraction(analyze_table_shift):
    source, target = make_table(0, 5000), make_table(1, 5000)  # more than one chunk
    target["age"] += 20
    shift = analyze_table_shift(source, target)
    (column,), (out_of_range,) = shift.columns, shift.out_of_range
    assert (column.column, column.distance) == ("age", pytest.approx(0.5, abs=0.05))
    edge = float(column.bins[0].label.removeprefix("≤ "))
    assert column.bins[0].source == pytest.approx((source.age <= edge).mean())
    assert column.bins[0].target == pytest.approx((target.age <= edge).mean())
    assert out_of_range.below == 0
    assert out_of_range.above == pytest.approx((target.age > source.age.max()).mean())


def test_a_rare_value_of_a_binary_column_gets_a_separate_bin(analyze_table_shift):
    source = make_table(0).assign(flag=np.arange(1000) >= 200).astype({"flag": int})
    shift = analyze_table_shift(source, make_table(1).assign(flag=1))
    assert "flag: > 0 (80% → 100%)" in format_shift(shift)


def test_more_missing_values_are_a_shift(analyze_table_shift):
    target = make_table(1)
    target.loc[:399, "age"] = np.nan
    assert "age: (missing) (0% → 40%)" in format_shift(analyze_table_shift(make_table(0), target))


def test_new_categories_are_counted_and_only_frequent_ones_named(analyze_table_shift):
    target = make_table(1)
    target.loc[:299, "city"] = "oslo"
    target.loc[300, "city"] = "tinyville"
    shift = analyze_table_shift(make_table(0), target)
    assert "city: oslo (0% → 30%)" in format_shift(shift)
    assert "city (2 values, in 30% of target rows: oslo, ...)" in format_shift(shift)
    assert "tinyville" not in repr(shift)


def test_shifted_words_are_named_and_rare_ones_never(analyze_table_shift):
    target = make_table(1)
    target.loc[:249, "note"] += " refund"
    target.loc[:3, "note"] += " rumpelstiltskin"
    shift = analyze_table_shift(make_table(0), target)
    assert "note, words: refund (0% → 25%)" in format_shift(shift)
    assert "rumpelstiltskin" not in repr(shift)
