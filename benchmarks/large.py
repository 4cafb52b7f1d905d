"""Memory and time per step on a source far larger than any process may hold.

python -m benchmarks.large [--gb 0.8 8] [key=value ...]

It needs free disk of twice the largest size.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.processes import measure_launch

FEATURE_COUNT, CLASS_COUNT, GROUP_ROWS = 1000, 4, 10_000
SWEEP = """
domains: {source: {train: source.parquet}, target: {train: target.parquet}}
tasks: [source->target]
train: {steps: 4000, batch_size: 256}
methods: {cuda: {trials: 2}}
"""


def write_domain(path: Path, row_count: int, shift: float) -> None:
    """Write `row_count` rows of Gaussian classes, offset by `shift` and sorted, to `path`."""
    centers = (
        np.random.default_rng(0).normal(0, 0.1, (CLASS_COUNT, FEATURE_COUNT)).astype(np.float32)
    )
    rng = np.random.default_rng(row_count)
    schema = pa.schema({"features": pa.list_(pa.float32(), FEATURE_COUNT), "label": pa.int64()})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for start in range(0, row_count, GROUP_ROWS):
            labels = np.arange(start, start + GROUP_ROWS) * CLASS_COUNT // row_count
            values = rng.standard_normal((GROUP_ROWS, FEATURE_COUNT), np.float32) + centers[labels]
            features = pa.FixedSizeListArray.from_arrays((values + shift).ravel(), FEATURE_COUNT)
            writer.write_table(pa.table([features, labels], schema=schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, nargs="+", default=[0.8, 8])
    parser.add_argument("overrides", nargs="*")
    options, lines = parser.parse_intermixed_args(), []
    for gigabytes in options.gb:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            row_count = round(gigabytes * 1e9 / 4 / FEATURE_COUNT / GROUP_ROWS) * GROUP_ROWS
            write_domain(directory / "source.parquet", row_count, 0.0)
            write_domain(directory / "target.parquet", 2 * GROUP_ROWS, 0.05)
            (directory / "sweep.yaml").write_text(SWEEP)
            arguments = [str(directory / "sweep.yaml"), *options.overrides]
            usage = measure_launch([*arguments, f"--out={directory / 'run'}"], 0.5)
            leaderboard = pd.read_parquet(directory / "run" / "leaderboards")
        step_milliseconds = 1000 * leaderboard.seconds.sum() / leaderboard.steps.max()
        lines.append(
            f"{gigabytes:g} GB ({row_count:,} rows): {step_milliseconds:.2f} ms a step, "
            f"largest process {usage.largest_gb:.2f} GB (RSS), {usage.seconds:.0f} s in all"
        )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
