"""Text as counts of terms: words, and pairs of adjacent words.

Texts are split at whitespace by Arrow, and only the distinct pieces are tokenized in Python.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

# Scripts without spaces are split into characters, so that a pair of tokens is about a word.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
TOKEN_PATTERN = re.compile(
    rf"[{UNSPACED_SCRIPTS}]|[^\W{UNSPACED_SCRIPTS}]+|[!?\U0001f300-\U0001faff]"
)
# In UTF-8, a byte below 128 is always a whole character.
BYTE_TRANSLATION = bytes(
    byte if byte > 127 or TOKEN_PATTERN.match(chr(byte)) else ord(" ") for byte in range(256)
).lower()


class TokenizedTexts(NamedTuple):
    """The terms of some texts. A term's code is `word`, or `(first + 1) * len(words) + second`."""

    words: list[str]
    term_codes: np.ndarray  # of each occurrence of a term
    row_indices: np.ndarray  # the text that each occurrence is in


def fit_vocabulary(texts: pa.Array, max_term_count: int) -> list[str]:
    """Return, sorted, the `max_term_count` terms that the most `texts` contain."""
    words, term_codes, row_indices = _tokenize_texts(texts)
    if not words:
        return []
    encoded = pa.array(term_codes).dictionary_encode()
    distinct_codes = encoded.dictionary.to_numpy()
    shape = len(texts), len(distinct_codes)
    occurrences = _count_occurrences(row_indices, encoded.indices.to_numpy(), shape)
    text_counts = np.bincount(occurrences.indices, minlength=len(distinct_codes))
    min_text_count = np.sort(text_counts)[-min(max_term_count, len(text_counts))]
    is_candidate = text_counts >= min_text_count
    candidates = []
    for code, text_count in zip(
        distinct_codes[is_candidate].tolist(), text_counts[is_candidate].tolist(), strict=True
    ):
        first, second = divmod(code, len(words))
        term = f"{words[first - 1]} {words[second]}" if first else words[second]
        candidates.append((-text_count, term))
    return sorted(term for _, term in sorted(candidates)[:max_term_count])


def count_terms(texts: pa.Array, vocabulary: Sequence[str]) -> sparse.csr_array:
    """Return how often each term of `vocabulary` occurs in each of `texts`: `[text, term]`."""
    words, term_codes, row_indices = _tokenize_texts(texts)
    word_indices = {word: index for index, word in enumerate(words)}
    vocabulary_codes = []
    for term in vocabulary:
        first, _, second = term.rpartition(" ")
        if second in word_indices and (not first or first in word_indices):
            offset = (word_indices[first] + 1) * len(words) if first else 0
            vocabulary_codes.append(offset + word_indices[second])
        else:
            vocabulary_codes.append(-1)
    matches = pc.index_in(pa.array(term_codes), pa.array(vocabulary_codes, pa.int64()))
    term_indices = matches.fill_null(-1).to_numpy()
    is_known = term_indices >= 0
    shape = len(texts), len(vocabulary)
    return _count_occurrences(row_indices[is_known], term_indices[is_known], shape)


def _tokenize_texts(texts: pa.Array) -> TokenizedTexts:
    pieces = pc.ascii_split_whitespace(_blank_ascii_punctuation(texts))
    encoded = pieces.flatten().dictionary_encode()
    word_indices: dict[str, int] = {}
    piece_words = [
        [word_indices.setdefault(word, len(word_indices)) for word in TOKEN_PATTERN.findall(piece)]
        for piece in map(str.lower, encoded.dictionary.to_pylist())
    ]
    word_lists = pa.array(piece_words, pa.large_list(pa.int64())).take(encoded.indices)
    word_codes = word_lists.flatten().to_numpy()
    piece_rows = pc.list_parent_indices(pieces).to_numpy()
    word_rows = np.repeat(piece_rows, word_lists.value_lengths().to_numpy())
    is_pair = word_rows[:-1] == word_rows[1:]
    pair_codes = (word_codes[:-1] + 1) * len(word_indices) + word_codes[1:]
    return TokenizedTexts(
        list(word_indices),
        np.concatenate([word_codes, pair_codes[is_pair]]),
        np.concatenate([word_rows, word_rows[1:][is_pair]]),
    )


def _blank_ascii_punctuation(texts: pa.Array) -> pa.Array:
    """It changes no token, and leaves far fewer distinct pieces. `texts` has no nulls."""
    _, offsets, characters = texts.buffers()
    buffers = [None, offsets, pa.py_buffer(characters.to_pybytes().translate(BYTE_TRANSLATION))]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset)


def _count_occurrences(
    row_indices: np.ndarray, term_indices: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    ones = np.ones(len(row_indices), np.float32)
    return sparse.coo_array((ones, (row_indices, term_indices)), shape).tocsr()
