"""Column types and names of the leaderboards and the summary."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dasweep.evaluation.metrics import METRIC_NAMES

TableRow = dict[str, Any]

STRING, INTEGER, FLOAT, BOOLEAN = pa.string(), pa.int64(), pa.float64(), pa.bool_()
METRIC_COLUMNS = {f"target_{metric}": FLOAT for metric in METRIC_NAMES}
ESTIMATE_COLUMNS = [
    f"estimated_{name}{suffix}" for name in ("accuracy", "gain") for suffix in ("", "_low", "_high")
]


def build_metric_columns(values: Mapping[str, Any]) -> TableRow:
    """Return the `target_<metric>` columns for `values`, which are by metric name."""
    return {f"target_{metric}": values.get(metric) for metric in METRIC_NAMES}
