"""A categorical column's one-hot encoding, with the spellings that `match_categories` accepts.

ONNX cannot normalize a string: its one such operator only changes case, and requires a system
locale. Each category is therefore a regular expression (RE2) for the strings that normalize to it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from onnx import TensorProto

from dasweep.data.labels import BOOLEAN_VALUES
from dasweep.data.table import MISSING_VALUES
from dasweep.onnx_export.graph import Graph
from dasweep.preprocessing.categories import match_categories, normalize_spelling

WHITESPACE = r"[\s\v\x{85}\pZ]"
WORD_SEPARATOR = r"[\s\pZ_\-\x{2013}]+"
IGNORED_CHARACTERS = r"[\x{300}-\x{36f}\x{200b}\x{feff}]*"  # accents, and zero-width spaces


def convert_categorical_column(graph: Graph, column: str, categories: Sequence[str]) -> str:
    """Add to `graph` the one-hot encoding `[row, category]` of the strings `column`.

    `categories` gives the order of the output's columns.
    """
    patterns = _build_patterns(categories)
    values, _, value_indices = graph.add_multi_output_node("Unique", 3, column)
    matches = [
        graph.add_node("RegexFullMatch", values, pattern=f"(?is){WHITESPACE}*({p}){WHITESPACE}*")
        for p in patterns
    ]
    match_matrix = graph.add_node("Cast", graph.stack_columns(matches), to=TensorProto.INT32)
    first_matches = graph.add_node("ArgMax", match_matrix, axis=1, keepdims=0)
    encodings = np.equal.outer(list(patterns.values()), np.arange(len(categories)))
    pattern_indices = graph.add_node("Gather", first_matches, value_indices)
    return graph.add_node("Gather", encodings.astype(np.float32), pattern_indices)


def _build_patterns(categories: Sequence[str]) -> dict[str, int]:
    """Return the index in `categories`, or -1, for each pattern. The first match decides."""
    missing_index = categories.index("") if "" in categories else -1
    patterns = {"|".join(map(_escape_text, MISSING_VALUES)): missing_index}
    key_counts = Counter(map(normalize_spelling, categories))
    for index, category in enumerate(categories):
        pattern = _build_exact_pattern(category)
        if key_counts[key := normalize_spelling(category)] == 1:
            pattern += f"|{_build_alias_pattern(key)}"
        patterns[pattern] = index
    flags = list(BOOLEAN_VALUES)
    for flag, index in zip(flags, match_categories(flags, categories), strict=True):
        if index >= 0:
            patterns.setdefault(_build_alias_pattern(flag), index)
    return patterns | {".*": -1}


def _build_exact_pattern(category: str) -> str:
    """Match the strings that `read_categories` turns into `category`."""
    if re.fullmatch(r"-?[0-9]+", category):
        return f"{category}([.,]0+)?"
    forms = dict.fromkeys([category, unicodedata.normalize("NFD", category)])
    return "|".join(_escape_text(form).replace(" ", r"\p{Zs}") for form in forms)


def _build_alias_pattern(key: str) -> str:
    """Match the strings that `normalize_spelling` turns into `key`."""
    if re.fullmatch(r"[0-9]*\.?[0-9]+", key):
        digits = "".join("[.,]" if digit == "." else _build_class(digit) for digit in key)
        return f"0*{digits}" if "." in key else rf"0*{digits}([.,]0+|\.)?"
    parts = []
    for token in re.findall(r"(?s)ss|.", unicodedata.normalize("NFC", key)):
        characters = unicodedata.normalize("NFD", token)
        part = "".join(_build_class(character) + IGNORED_CHARACTERS for character in characters)
        if len(characters) > 1:  # they also have a single character: ß, or a Hangul syllable
            part = f"({part}|[{_escape_text(_find_character_variants().get(characters, token))}])"
        parts.append(WORD_SEPARATOR if token == " " else part)
    return IGNORED_CHARACTERS + "".join(parts) + r"\.?"


def _build_class(character: str) -> str:
    return f"[{_escape_text(character + _find_character_variants().get(character, ''))}]"


@cache
def _find_character_variants() -> dict[str, str]:
    """Return the characters that normalize to each string, such as é and É for e."""
    variants: dict[str, str] = {}
    for character in map(chr, range(0x80, 0x10000)):
        if (key := normalize_spelling(character)) != character:
            variants[key] = variants.get(key, "") + character
    return variants


def _escape_text(text: str) -> str:
    """RE2 rejects some of the escapes that `re.escape` writes."""
    return "".join(c if c.isalnum() or c == " " else rf"\x{{{ord(c):x}}}" for c in text)
