"""Column types, categories and words."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from dasweep.data.saved_inputs import save_target
from dasweep.errors import BadInput
from dasweep.preprocessing.words import TOKEN_PATTERN, count_terms, fit_vocabulary
from tests.table_files import convert_to_table, make_survey, read_matrix

AMOUNTS = np.random.default_rng(0).choice(10**7, 200, replace=False)


def test_description_gives_rows_classes_and_each_column_type(workspace):
    survey = make_survey().assign(label=["yes", "no", "no", "no"] * 49 + ["yes", "No", "", "no"])
    assert workspace.preprocess(workspace.write_split(survey), words=9).describe() == [
        "source: 199 rows; 1 row(s) without a label left out",
        "target: 200 rows",
        "2 classes: 'no' (149), 'yes' (50)",
        "other spellings of those classes: 'No'",
        "numbers: 'income'",
        "categories: 'plan'",
        "text: 'note', as 9 words and pairs",
        "ignored (an id): 'n', 'CustomerId', 'code'",
        "ignored (a date): 'day'",
        "ignored (constant): 'country'",
    ]


def test_declared_types_override_inferred_ones(workspace):
    columns = {"N": "number", "note": "ignore"}
    features = workspace.preprocess(
        workspace.write_split(make_survey()), columns=columns
    ).preprocessor
    assert list(features.numbers) == ["n", "income"] and not features.texts


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("amount", np.sort(AMOUNTS), True),
        ("no_of_employees", AMOUNTS, True),
        ("bmi_index", AMOUNTS % 900, True),
        ("amount", np.where(np.arange(200) % 4, AMOUNTS.astype(str), "unknown"), True),
        ("weight", [f"{amount / 100} kg" for amount in AMOUNTS], True),
        ("order_no", AMOUNTS, False),
        ("ticket", np.arange(200) * 1000, False),
        ("ticket", np.sort(np.random.default_rng(0).choice(900, 200, replace=False)), False),
        ("created_at", np.sort(AMOUNTS), False),
        ("Unnamed: 0", AMOUNTS % 7, False),
    ],
)
def test_numeric_features_stay_and_ids_are_ignored(workspace, name, values, is_feature):
    frame = make_survey()[["plan", "label"]].assign(**{name: values})
    features = workspace.preprocess(workspace.write_split(frame)).preprocessor
    assert (name in features.numbers, name in features.ignored) == (is_feature, not is_feature)


@pytest.mark.parametrize("index_name", [None, "visit"])
def test_pandas_index_in_parquet_is_not_a_feature(workspace, tmp_path, index_name):
    frame = make_survey()[["income", "label"]].set_axis(pd.Index(AMOUNTS, name=index_name))
    frame.to_parquet(tmp_path / "a.parquet")
    preprocessor = workspace.preprocess(workspace.open_split("a.parquet")).preprocessor
    assert preprocessor.feature_blocks == [("number", "income", 0, 1)]


def test_copy_of_the_label_is_not_a_feature(workspace):
    survey = make_survey()
    features = workspace.preprocess(
        workspace.write_split(survey.assign(y=survey.label))
    ).preprocessor
    assert features.ignored["y"] == "a copy of the label"


@pytest.mark.parametrize("writer", ["dasweep", "pandas"])
def test_interval_uuid_and_binary_columns_are_read(workspace, tmp_path, writer):
    frame = make_survey()[["income", "label"]].assign(
        band=pd.cut(AMOUNTS, 3),
        key=[uuid.UUID(int=int(amount) << 90) for amount in AMOUNTS],
        blob=[bytes([255, index]) for index in range(200)],
    )
    if writer == "pandas":
        frame.astype({"band": "interval"}).to_parquet(path := tmp_path / "a.parquet")
    else:
        path = save_target(frame, tmp_path)
    features = workspace.preprocess(workspace.open_split(path.name)).preprocessor
    assert len(features.categories["band"]) == 3 and set(features.ignored) == {"key", "blob"}


def test_target_columns_match_by_name(workspace):
    target = make_survey().drop(columns=["label", "n"]).iloc[:, ::-1].assign(extra=1)
    source = workspace.write_split(make_survey())
    data = workspace.preprocess(source, workspace.write_split(target, "b.csv"))
    np.testing.assert_array_equal(read_matrix(data.target.train), read_matrix(data.source))


def test_column_missing_from_the_target_is_named(workspace):
    target = workspace.write_split(make_survey().drop(columns="plan"), "b.csv")
    with pytest.raises(BadInput, match="b.csv: lacks the column 'plan'"):
        workspace.preprocess(workspace.write_split(make_survey()), target)


def test_target_labels_change_no_feature(workspace):
    source = workspace.write_split(make_survey())
    targets = (
        make_survey(),
        make_survey().assign(label="x y z"),
        make_survey().drop(columns="label"),
    )
    expected, *others = (
        workspace.preprocess(source, workspace.write_split(target, "b.csv")).preprocessor
        for target in targets
    )
    assert others == [expected, expected]


@pytest.mark.parametrize(
    ("source_values", "target_values"),
    [
        (["True", "False"], ["1", "0"]),
        (["yes", "no"], ["TRUE", "FALSE"]),
        (["1", "0"], ["True", "False"]),
        (["Y", "N"], ["1.0", "0.0"]),
        (["self-employed", "Zürich"], ["Self employed", "Zurich"]),
    ],
)
def test_equivalent_spellings_give_equal_features(workspace, source_values, target_values):
    source = workspace.write_column(source_values * 10)
    data = workspace.preprocess(source, workspace.write_column(target_values * 10, "b.csv"))
    np.testing.assert_array_equal(read_matrix(data.target.train), read_matrix(data.source))


def test_flag_spelled_in_two_ways_in_the_source_has_two_categories(workspace):
    data = workspace.preprocess(workspace.write_column(["True", "False", "1", "0"]))
    assert read_matrix(data.source).tolist() == [[0, 1], [1, 0]] * 2


@pytest.mark.parametrize(
    ("source_values", "target_values"),
    [
        (["male", "female"], ["M", "F"]),
        (["red", "green"], ["1", "2", "3"]),
        (["yes", "no"], ["2", "1"]),
    ],
)
def test_unmatched_spellings_are_refused(workspace, source_values, target_values):
    source = workspace.write_column(source_values * 10)
    with pytest.raises(BadInput, match="b.csv: row 2, column 'x'.*input.columns.x=category"):
        workspace.preprocess(source, workspace.write_column(target_values * 10, "b.csv"))


@pytest.mark.parametrize(
    ("target_values", "columns"), [(["Genf"], {}), (["Genf", "Sion"], {"x": "category"})]
)
def test_wholly_new_categories_work_and_are_reported(workspace, target_values, columns):
    target = workspace.write_column(target_values * 10, "b.csv")
    data = workspace.preprocess(workspace.write_column(["Bern", "Chur"]), target, columns=columns)
    assert not read_matrix(data.target.train).any()
    assert data.describe()[-1] == "no value in the target that the source has: 'x'"


def test_new_category_at_prediction_has_no_feature(workspace):
    features = workspace.preprocess(workspace.write_column(["Bern", "Chur"])).preprocessor
    assert features(convert_to_table({"x": ["Genf", "Chur"]})).tolist() == [[0, 0], [0, 1]]


def test_feature_blocks_follow_the_row_layout(workspace):
    content = "size,town,note,label\n1,Bern,a b a b a b,x\n,Chur,a b a b a a,y\n"
    features = workspace.preprocess(workspace.write_split(content), words=2).preprocessor
    assert features.feature_blocks == [
        ("number", "size", 0, 1),
        ("missing_indicator", "size", 1, 2),
        ("category", "town", 2, 4),
        ("words", "note", 4, 6),
    ]
    assert features.categories == {"town": ["bern", "chur"]}
    assert features.texts == {"note": ["a", "a b"]}


@pytest.mark.parametrize("seed", range(3))
def test_term_counts_match_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    characters = list("abAB_1  \t\n.,!?'éÉ東京’😀")
    texts = ["".join(generator.choice(characters, generator.integers(30))) for _ in range(80)]
    vectorizer = CountVectorizer(token_pattern=TOKEN_PATTERN.pattern, ngram_range=(1, 2))
    expected, terms = vectorizer.fit_transform(texts).toarray(), vectorizer.get_feature_names_out()
    frequent_indices = np.sort(np.argsort(-(expected > 0).sum(0), kind="stable")[:50])
    array = pa.array(["", *texts], pa.large_string())[1:]
    vocabulary = fit_vocabulary(array, 50)
    assert vocabulary == terms[frequent_indices].tolist()
    np.testing.assert_array_equal(
        count_terms(array, vocabulary).toarray(), expected[:, frequent_indices]
    )
