"""Time and memory of `adapt` and `predict` on CSV tables of growing length.

python -m benchmarks.rows [ROWS ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.processes import measure_command


def write_table(path: Path, row_count: int, shift: float) -> None:
    """Write `row_count` rows to `path`, with their numbers offset by `shift`.

    A row has an id, a date, 16 numbers with missing values, two categories and a label.
    """
    random = np.random.default_rng(int(shift > 0))
    labels, ids = random.integers(3, size=row_count), np.arange(row_count)
    centers = np.random.default_rng(2).normal(0, 0.5, (3, 16))
    numbers = (random.normal(shift, size=(row_count, 16)) + centers[labels]).round(3)
    table = pd.DataFrame(
        np.where(random.random((row_count, 16)) < 0.01, np.nan, numbers)
    ).add_prefix("x")
    table = table.assign(
        id=ids,
        day=np.datetime_as_string(np.datetime64("2026-01-01") + (ids % 365).astype("m8[D]")),
        shop=np.char.add("shop ", random.integers(30, size=row_count).astype(str)),
        plan=np.array(["free", "paid", "trial"])[(labels + (random.random(row_count) < 0.6)) % 3],
        label=np.array(["stays", "leaves", "upgrades"])[labels],
    )
    csv.write_csv(pa.Table.from_pandas(table), path)


def main() -> None:
    lines, dasweep = [], [sys.executable, "-m", "dasweep"]
    for row_count in map(int, sys.argv[1:] or ["100000", "1000000"]):
        with tempfile.TemporaryDirectory() as directory:
            source, target, run, output = (
                f"{directory}/{n}" for n in ("a.csv", "b.csv", "run", "p.csv")
            )
            write_table(Path(source), row_count, 0.0)
            write_table(Path(target), row_count, 0.3)
            adapt = measure_command([*dasweep, "adapt", source, target, "--out", run], interval=1)
            predict = measure_command(
                [*dasweep, "predict", run, target, "--out", output], interval=0.2
            )
            is_equal = Path(output).read_bytes() == Path(run, "predictions.csv").read_bytes()
        lines.append(
            f"{row_count:,} rows per domain: adapt {adapt.seconds:.0f} s, {adapt.total_gb:.2f} GB "
            f"(summed PSS); predict {predict.seconds:.0f} s, {predict.largest_gb:.2f} GB (RSS), "
            f"{'the same as' if is_equal else 'DIFFERENT from'} the run's"
        )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
