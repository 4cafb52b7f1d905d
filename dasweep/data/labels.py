"""Class labels. They keep the user's spelling, and match by name."""

import hashlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_CLASSES = 1000
INTEGER_PATTERN = re.compile(r"\+?(-?(?:0|[1-9]\d{0,17}))(?:[.,]0+)?")
FRACTION_PATTERN = re.compile(r"\+?(-?\d+)[.,](\d*[1-9])0*")
# NA, None and - are absent: each is a class in real data (North America, a severity, a sign).
MISSING_LABELS = ("", "n/a", "#n/a", "#na", "<na>", "nan", "null", "\\n", "?", "--")
SPREADSHEET_ERRORS = ("#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#nv", "#wert!")
# A second spelling with this many rows, and this fraction of the first one's, is not a typo.
MIN_DISTINCT_SPELLING_ROWS = 5
MIN_DISTINCT_SPELLING_FRACTION = 0.05
HALF_WIDTH_FORMS = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
BOOLEAN_PAIRS = (
    ("false", "true"),
    ("0", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("falsch", "wahr"),
    ("faux", "vrai"),
    ("nein", "ja"),
    ("non", "oui"),
)
BOOLEAN_VALUES = {text: value for pair in BOOLEAN_PAIRS for value, text in enumerate(pair)}


class EncodedLabels(NamedTuple):
    """A split's classes, and the class of each row."""

    classes: list[Any]  # sorted
    codes: np.ndarray  # each row's index in `classes`, or -1 where it has no label

    @classmethod
    def from_columns(
        cls, columns: Iterable[pa.Array], source_classes: Sequence[Any] = ()
    ) -> EncodedLabels:
        """Encode the labels of consecutive chunks, `columns`.

        Spellings that `source_classes` distinguishes are never merged.
        """
        labels = [label for column in columns for label in column.to_pylist()]
        label_counts = Counter(labels).most_common()
        spellings = {label: _convert_to_json_value(label) for label, _ in label_counts}
        row_counts = Counter[Any]()
        for label, row_count in label_counts:
            if spellings[label] is not None:
                row_counts[spellings[label]] += row_count
        class_by_spelling = _merge_spellings(row_counts, source_classes)
        classes = _sort_classes(list(dict.fromkeys(class_by_spelling.values())))
        indices = {name: index for index, name in enumerate(classes)}
        codes = {
            label: -1 if spelling is None else indices[class_by_spelling[spelling]]
            for label, spelling in spellings.items()
        }
        if len(set(map(type, classes))) > 1:  # a column of predictions has one type
            classes = list(map(str, classes))
        return cls(classes, np.array([codes[label] for label in labels], np.int64))

    @property
    def digest(self) -> str:
        """A SHA-256 hash of the classes and codes."""
        return hashlib.sha256(repr(self.classes).encode() + self.codes.tobytes()).hexdigest()

    def find_training_error(self) -> str | None:
        """Return why no model can be trained on these labels, or None."""
        if not self.classes:
            return (
                "has no labels. Name their column or array with the label setting, "
                "or give images a directory for each class"
            )
        if not 2 <= (class_count := len(self.classes)) <= MAX_CLASSES:
            suffix = " or more" if class_count > MAX_CLASSES else ""
            return (
                f"a source needs 2 to {MAX_CLASSES:,} classes, and this has {class_count:,}{suffix}"
            )
        if (self.codes < 0).any():
            return f"row {np.argmin(self.codes) + 1} has no label"
        return None


def clean_labels(labels: pa.Array, missing: Sequence[str] | None = None) -> pa.Array:
    """Return `labels` with null for each marker of a missing label, and for each of `missing`."""
    if pa.types.is_dictionary(labels.type):
        labels = labels.dictionary_decode()
    markers = (*MISSING_LABELS, *SPREADSHEET_ERRORS)
    distinct_labels = labels.unique()
    is_missing = []
    for label in map(_convert_to_json_value, distinct_labels.to_pylist()):
        is_missing.append(
            label is None or str(label).lower() in markers or str(label) in (missing or ())
        )
    missing_labels = distinct_labels.filter(pa.array(is_missing, pa.bool_())).drop_null()
    if not len(missing_labels):
        return labels
    return pc.if_else(pc.is_in(labels, missing_labels), None, labels)


def cast_integer_labels(labels: pa.Array) -> pa.Array:
    """Return the text `labels` as integers, if every one is a canonical decimal integer."""
    is_integer = pc.match_substring_regex(labels.cast(pa.string()), r"^(0|-?[1-9]\d{0,17})$")
    return labels.cast(pa.int64()) if pc.all(is_integer).as_py() else labels


def normalize_class_name(label: Any) -> str:
    """Return the key that the spellings of `label` share: 1, +1 and 1.0, or "Yes." and "yes".

    Single letters keep their case.
    """
    text = _normalize_typography(label)
    text = text.removesuffix(".") or text
    if integer := INTEGER_PATTERN.fullmatch(text):
        return integer[1]
    if fraction := FRACTION_PATTERN.fullmatch(text):
        return f"{fraction[1]}.{fraction[2]}"
    return text.casefold() if len(text) > 1 else text


def match_classes(labels: Iterable[Any], classes: Sequence[Any]) -> list[int]:
    """Return the index in `classes` of each of `labels`, or -1 where none or several match.

    The same spelling matches first, then the same `normalize_class_name`. If the classes are a
    pair such as False and True, and the labels another such as 0 and 1, they match by truth value.
    """
    labels = list(labels)
    by_spelling = {_normalize_typography(name): index for index, name in enumerate(classes)}
    by_key: dict[str, int] = {}
    for index, key in enumerate(map(normalize_class_name, classes)):
        by_key[key] = -1 if key in by_key else index
    keys = list(map(normalize_class_name, labels))
    class_keys = [normalize_class_name(name).lower() for name in classes]
    is_boolean = all(key.lower() in BOOLEAN_VALUES for key in keys)
    if is_boolean and len(classes) == 2 and set(class_keys) in map(set, BOOLEAN_PAIRS):
        by_value = {BOOLEAN_VALUES[key]: index for index, key in enumerate(class_keys)}
        return [by_value[BOOLEAN_VALUES[key.lower()]] for key in keys]
    return [
        by_spelling.get(_normalize_typography(label), by_key.get(key, -1))
        for label, key in zip(labels, keys, strict=True)
    ]


def find_merged_spellings(columns: Iterable[pa.Array], classes: Sequence[Any]) -> list[str]:
    """Return the labels in `columns` that count as one of `classes` in another spelling."""
    labels = {_convert_to_json_value(x) for column in columns for x in column.unique().to_pylist()}
    return sorted(set(map(str, labels - {None})) - set(map(str, classes)))


def _merge_spellings(row_counts: Counter[Any], source_classes: Sequence[Any]) -> dict[Any, Any]:
    """Map each spelling to its class: itself, or the most frequent spelling with the same key."""
    variants: dict[str, Counter[str]] = {}  # by key, the row count of each spelling
    representatives: dict[str, Any] = {}
    for spelling, row_count in row_counts.most_common():
        text = _normalize_typography(spelling)
        variants.setdefault(normalize_class_name(text), Counter())[text] += row_count
        representatives.setdefault(text, spelling)
    if len(variants) > 2 and _are_boolean_spellings(variants):
        by_value: dict[int, Any] = {}
        values = {x: BOOLEAN_VALUES[normalize_class_name(x).lower()] for x in row_counts}
        return {x: by_value.setdefault(values[x], x) for x, _ in row_counts.most_common()}
    frequent = {key: _select_frequent_spellings(counts) for key, counts in variants.items()}
    # When every class has several spellings, two files or two authors differ in style.
    is_style_variation = len(frequent) > 1 and all(len(texts) > 1 for texts in frequent.values())
    source_texts = set(map(_normalize_typography, source_classes))
    classes: dict[str, Any] = {}
    for key, counts in variants.items():
        separate = set() if is_style_variation or key in ("true", "false") else frequent[key]
        if source_classes:
            separate = source_texts & counts.keys()
            separate = separate if len(separate) > 1 else set()
        most_frequent = counts.most_common(1)[0][0]
        for text in counts:
            classes[text] = representatives[text if text in separate else most_frequent]
    return {spelling: classes[_normalize_typography(spelling)] for spelling in row_counts}


def _are_boolean_spellings(keys: Collection[str]) -> bool:
    """Whether all `keys` spell a truth value. Single characters alone may be codes of anything."""
    return all(key.lower() in BOOLEAN_VALUES for key in keys) and any(len(key) > 1 for key in keys)


def _select_frequent_spellings(counts: Counter[str]) -> set[str]:
    min_count = MIN_DISTINCT_SPELLING_FRACTION * max(counts.values())
    min_count = max(min_count, MIN_DISTINCT_SPELLING_ROWS)
    return {text for text, row_count in counts.items() if row_count >= min_count}


def _sort_classes(classes: list[Any]) -> list[Any]:
    keys = {name: normalize_class_name(name) for name in classes}
    if all(map(INTEGER_PATTERN.fullmatch, keys.values())):
        return sorted(classes, key=lambda name: (int(keys[name]), str(name)))
    return sorted(classes, key=lambda name: (keys[name], str(name)))


def _normalize_typography(label: Any) -> str:
    """Remove typographic differences: composition, width, invisible marks, spacing."""
    text = re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", str(label)))
    return " ".join(text.translate(HALF_WIDTH_FORMS).split())


def _convert_to_json_value(label: Any) -> Any:
    if isinstance(label, float):
        if not math.isfinite(label):
            return None
        return int(label) if label.is_integer() else label
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    return label if isinstance(label, int | None) else str(label).strip() or None
