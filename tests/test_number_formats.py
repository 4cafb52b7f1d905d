"""Numbers as locales write them: read correctly or refused with the cell, never misread."""

import numpy as np
import pytest

from dasweep.errors import BadInput
from tests.table_files import convert_to_table, read_matrix

# Decimal separator, grouping separator, and the delimiter that the locale's spreadsheets write.
LOCALES = [
    (".", ",", ","),  # en_US
    (",", ".", ";"),  # de_DE
    (",", "\u202f", ";"),  # fr_FR
    (".", "’", ";"),  # de_CH
    (",", "\xa0", ";"),  # ru_RU
    (".", ",", "\t"),
]


def read_column(data, split):
    tables = split.iterate_contents()
    return np.concatenate([data.preprocessor.read_numbers(table, "x") for table in tables]).tolist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.234.567", "2.500.000", "950"], ";", [1234567, 2500000, 950]),
        (["1.250", "12.300", "950"], ";", [1250, 12300, 950]),
        (["1,250", "45,000"], ",", [1250, 45000]),
        (["1.250", "2.375"], ",", [1.25, 2.375]),
        (["1,250", "0,5"], ";", [1.25, 0.5]),
        (["1,23,456.5", "12,34,567"], ",", [123456.5, 1234567]),
        (["1’234.50", "12 345,5", "12,-"], ";", [1234.5, 12345.5, 12]),
        (["(1.234,50 €)", "\u22125 €", "EUR 7", "8"], ";", [-1234.5, -5, 7, 8]),
        (["12.5%", "0", "7 %"], ",", [12.5, 0, 7]),
        (["1,5E+03", "١٢٫٥", "１０２"], ";", [1500, 12.5, 102]),
        (["1"] * 9000 + ["3,5", "1,250"], ";", [1] * 9000 + [3.5, 1.25]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_formatted_numbers_are_read(workspace, cells, delimiter, expected):
    split = workspace.write_column(cells, delimiter=delimiter)
    assert read_column(workspace.preprocess(split), split) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["1,234", "2,500"], ";", "row 2, column 'x': '1,234' can be read in two ways.*decimal"),
        (["950", "1.250", "12.300"], ",", "row 3.*'1.250' can be read in two ways"),
        (["1.5", "2,5", "1,250"], ",", "row 4.*two ways"),
        (["1,250"] * 30 + ["1,25"], ",", "row 2.*two ways"),
        ([*"12345", "1.2.3"], ",", "row 7.*'1.2.3' is not a number"),
        ([*"12345", "10²"], ",", "row 7.*'10²'"),
        ([*"12345", "5k"], ",", "row 7.*another unit"),
        (["$1", "$2", "€3"], ",", "row 4.*another unit"),
        (["10%", "20%", "0.3"], ",", "row 4.*another unit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_or_invalid_source_cell_is_refused(workspace, cells, delimiter, message):
    with pytest.raises(BadInput, match=f"a.csv: {message}"):
        workspace.preprocess(workspace.write_column(cells, delimiter=delimiter))


@pytest.mark.parametrize(
    "content",
    [
        'x,picks,label\n1.250,1,a\n2.375,"1,2",b\n',
        'x,label\n1.250,"1,5"\n2.375,"2,5"\n',
    ],
)
def test_one_column_never_changes_the_values_of_another(workspace, content):
    data = workspace.preprocess(workspace.write_split(content))
    assert read_matrix(data.source)[:, 0].tolist() == [1.25, 2.375]


@pytest.mark.parametrize(
    ("source_cells", "cell", "message"),
    [
        (["1.5", "2.5"], "high", "is not a number"),
        (["1.5", "2.5"], "1,250", "can be read in two ways"),
        (["15", "2500"], "1.250", "can be read in two ways"),
        (["0.25", "0.5"], "25%", "has another unit"),
        (["25%", "50%"], "0.25", "has another unit"),
        (["$1", "$2"], "€3", "has another unit"),
        (["1.5", "2.5"], "3 lb", "has another unit"),
    ],
)
def test_target_and_prediction_refuse_the_same_cell(workspace, source_cells, cell, message):
    source, target = workspace.write_column(source_cells), workspace.write_column([cell], "b.csv")
    with pytest.raises(BadInput, match=f"b.csv: row 2, column 'x': .* {message}"):
        workspace.preprocess(source, target)
    with pytest.raises(BadInput, match=f"the table: row 1, column 'x': .* {message}"):
        workspace.preprocess(source).preprocessor(convert_to_table({"x": [cell]}))


def test_currency_that_the_source_omits_is_read(workspace):
    features = workspace.preprocess(workspace.write_column(["1.5", "2.5"])).preprocessor
    assert features(convert_to_table({"x": ["USD 70814.25", "$3"]})).tolist() == [[70814.25], [3]]


def test_source_format_resolves_a_single_ambiguous_row(workspace):
    data = workspace.preprocess(workspace.write_column(["1.250,5", "2,5"], delimiter=";"))
    assert read_column(data, workspace.write_column(["1.250"], "b.csv", ";")) == [1250]


def test_decimal_option_does_not_reach_another_type_of_file(workspace):
    data = workspace.preprocess(
        workspace.write_column(["1,250", "2,375"], "a.csv", ";", decimal=",")
    )
    assert read_column(data, workspace.write_column(["3,125"], "b.csv", ";")) == [3.125]
    with pytest.raises(BadInput, match="two ways"):
        read_column(data, workspace.write_column(["3.125"], "c.csv"))


def test_separator_that_a_later_chunk_disproves_is_refused(workspace):
    data = workspace.preprocess(workspace.write_column(["1.5", "2.5"]))
    with pytest.raises(BadInput, match="row 4098.*another decimal separator"):
        read_column(data, workspace.write_column(["1.250"] * 4096 + ["1.250.000"], "b.csv"))


def test_integer_column_may_end_in_a_fraction_or_a_word(workspace):
    split = workspace.write_column([*(index % 7 for index in range(100_000)), "3.5", "many"])
    data = workspace.preprocess(split)
    assert read_matrix(data.source)[-3:, 0].tolist() == [4, 3.5, 3]
    assert "numbers (missing: 'many'): 'x'" in data.describe()


def test_declared_number_column_takes_other_cells_as_missing(workspace):
    data = workspace.preprocess(workspace.write_column(["1", "<5", "3"]), columns={"x": "number"})
    assert read_matrix(data.source).tolist() == [[1, 0], [2, 1], [3, 0]]


def format_number(value, locale, decimal_count, is_grouped, has_fixed_decimals):
    text = f"{value:{',' if is_grouped else ''}.{decimal_count}f}"
    if decimal_count and not has_fixed_decimals:
        text = text.rstrip("0").removesuffix(".")
    return text.translate({ord("."): locale[0], ord(","): locale[1]})


def test_no_locale_is_misread(workspace):
    generator, refusal_count, case_count = np.random.default_rng(0), 0, 400
    for _ in range(case_count):
        decimal_count = generator.integers(5)
        low = generator.integers(-1, 6)
        exponents = low, low + generator.integers(1, 4)
        splits, expected = [], []
        for name, row_count in (("a.csv", 30), ("b.csv", generator.choice([1, 3, 30]))):
            values = 10 ** generator.uniform(*exponents, row_count)
            values = (values * generator.choice([-1, 1, 1], row_count)).round(decimal_count)
            locale = LOCALES[generator.integers(len(LOCALES))]
            style = generator.random(2) < 0.5
            cells = [format_number(value, locale, decimal_count, *style) for value in values]
            splits.append(workspace.write_column(cells, name, locale[2]))
            expected.append(values.tolist())
        try:
            data = workspace.preprocess(*splits, columns={"x": "number"})
        except BadInput as error:
            assert "can be read in two ways" in str(error)
            refusal_count += 1
        else:
            assert [read_column(data, split) for split in splits] == expected
    assert refusal_count < 0.1 * case_count
