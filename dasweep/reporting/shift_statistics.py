"""Two-sample comparisons of one column: numbers, categories or words.

Each returns None unless the difference is both large and significant at the given level.
"""

import itertools
from collections import Counter

import numpy as np
from scipy.special import chdtrc, ndtri

from dasweep.storage.shift_summary import ColumnShift, Frequency, NewCategories, WordShift

MIN_DISTANCE = 0.1  # total variation: a tenth of the rows would have to move
MIN_WORD_CHANGE = 0.02  # in document frequency
MIN_NAMED_ROW_COUNT = 5  # a rarer category or word could identify a row, so it is never named
MAX_BINS = 6
MAX_WORDS = 10
MAX_EXAMPLES = 3
MISSING_LABEL, OTHER_LABEL = "(missing)", "(other)"


def compare_numbers(
    column: str, source: np.ndarray, target: np.ndarray, significance: float
) -> ColumnShift | None:
    """Compare the values of `column` in `source` and `target`, where NaN is a missing value.

    `significance` is the level of the chi-squared test.
    """
    present = [values[~np.isnan(values)] for values in (source, target)]
    edges = _compute_bin_edges(present)
    counts = np.array(
        [
            [
                *np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1),
                len(all_values) - len(values),
            ]
            for values, all_values in zip(present, (source, target), strict=True)
        ]
    )
    distance = _measure_distance(counts, significance)
    if distance is None:
        return None
    fractions = counts / counts.sum(1, keepdims=True)
    names = [f"{edge:.12g}" for edge in edges]
    ranges = (f"({low}, {high}]" for low, high in itertools.pairwise(names))
    labels = [f"≤ {names[0]}", *ranges, f"> {names[-1]}", MISSING_LABEL]
    bins = list(map(Frequency, labels, *fractions.tolist(), strict=True))
    at_most = np.cumsum(fractions[:, :-2], 1).tolist()
    above = np.cumsum(fractions[:, -2:0:-1], 1)[:, ::-1].tolist()
    candidates = [
        *map(Frequency, (f"≤ {name}" for name in names), *at_most, strict=True),
        *map(Frequency, (f"> {name}" for name in names), *above, strict=True),
    ]
    # The values that became more frequent; missing values, if they explain most of the distance.
    largest_change = max(candidates, key=lambda item: item.target - item.source)
    if _get_change(bins[-1]) > distance / 2:
        largest_change = bins[-1]
    occupied_bins = [item for item in bins if item.source or item.target]
    return ColumnShift(column, distance, occupied_bins, largest_change)


def compare_categories(
    column: str, source: Counter[str], target: Counter[str], significance: float
) -> ColumnShift | None:
    """Compare the row count of each category of `column` in `source` and `target`.

    `significance` is the level of the chi-squared test.
    """
    names = [name for name, count in (source + target).items() if count >= MIN_NAMED_ROW_COUNT]
    totals = np.array([[source.total()], [target.total()]])
    counts = np.array([[domain[name] for name in names] for domain in (source, target)])
    distance = _measure_distance(np.hstack([counts, totals - counts.sum(1)[:, None]]), significance)
    if distance is None:
        return None
    labels = [name or MISSING_LABEL for name in names]
    bins = sorted(
        map(Frequency, labels, *(counts / totals).tolist(), strict=True), key=_get_change
    )[::-1]
    bins = bins[:MAX_BINS]
    other = Frequency(OTHER_LABEL, 1 - sum(b.source for b in bins), 1 - sum(b.target for b in bins))
    if max(other.source, other.target) > 1e-9:
        bins.append(other)
    return ColumnShift(column, distance, bins, bins[0])


def find_new_categories(
    column: str, source: Counter[str], target: Counter[str]
) -> NewCategories | None:
    """Return the categories of `column` that are counted in `target` and not in `source`."""
    new = Counter({name: count for name, count in target.items() if name and not source[name]})
    if not new:
        return None
    frequent = new.most_common(MAX_EXAMPLES)
    examples = [name for name, count in frequent if count >= MIN_NAMED_ROW_COUNT]
    return NewCategories(column, len(new), new.total() / target.total(), examples)


def compare_words(
    column: str, source: list[set[str]], target: list[set[str]], significance: float
) -> WordShift | None:
    """Compare document frequencies in `column`. `source` and `target` hold each row's words.

    `significance` is the level of all words' z-tests together.
    """
    counters = [Counter(itertools.chain.from_iterable(rows)) for rows in (source, target)]
    pooled_counts = counters[0] + counters[1]
    words = sorted(
        word
        for word, count in pooled_counts.items()
        if count >= MIN_NAMED_ROW_COUNT and word.isalpha()
    )
    if not (words and source and target):
        return None
    totals = np.array([[len(source)], [len(target)]])
    counts = np.array([[counter[word] for word in words] for counter in counters])
    fractions, pooled = counts / totals, counts.sum(0) / totals.sum()
    changes = abs(fractions[1] - fractions[0])
    # Ranking by z-score puts topical words ahead of those that only follow a text's length.
    z_scores = changes / np.sqrt(pooled * (1 - pooled) * (1 / totals).sum() + 1e-12)
    z_scores[changes < MIN_WORD_CHANGE] = 0
    threshold = -ndtri(significance / (2 * len(words)))  # two-sided, with Bonferroni's correction
    shifted = [
        Frequency(words[index], *fractions[:, index].tolist())
        for index in np.argsort(-z_scores, kind="stable")[:MAX_WORDS]
        if z_scores[index] > threshold
    ]
    return WordShift(column, shifted) if shifted else None


def _get_change(frequency: Frequency) -> float:
    return abs(frequency.target - frequency.source)


def _compute_bin_edges(domains: list[np.ndarray]) -> np.ndarray:
    """Quantiles of both domains at equal weight, rounded to three digits of their spread."""
    percentiles = [
        np.sort(values)[np.linspace(0, len(values) - 1, 101).astype(int)]
        for values in domains
        if len(values)
    ]
    pooled = np.sort(np.concatenate(percentiles or [np.zeros(1)]))
    edges = np.unique(pooled[np.arange(1, MAX_BINS) * len(pooled) // MAX_BINS])
    smaller = pooled[pooled < edges[0]]
    if edges[-1] == pooled[-1] and len(smaller):  # the maximum is frequent: give it its own bin
        edges = np.unique([*edges[:-1], pooled[pooled < edges[-1]][-1]])
    spread = np.ptp(edges) or abs(edges[0]) or 1
    return np.unique(edges.round(2 - int(np.floor(np.log10(spread))))) + 0.0  # no negative zero


def _measure_distance(counts: np.ndarray, significance: float) -> float | None:
    """Total variation distance of `counts[domain, bin]`, if a chi-squared test finds a shift.

    `scipy.stats.chi2_contingency` would take longer than the rest of a column's comparison.
    """
    counts = counts[:, counts.any(0)]
    if not counts.any(1).all():
        return None
    fractions = counts / counts.sum(1, keepdims=True)
    distance = float(abs(fractions[0] - fractions[1]).sum() / 2)
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    p_value = chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum())
    return distance if distance >= MIN_DISTANCE and p_value < significance else None
