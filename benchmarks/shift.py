"""The preset for sparse text under label shift: Amazon targets subsampled to 80:20 and 20:80.

python -m benchmarks.shift DIRECTORY [arguments for launch]
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.datasets import get_data_directory
from benchmarks.processes import LAUNCH
from dasweep.config.document import dump_yaml
from dasweep.config.presets import read_preset
from dasweep.data.datasets.amazon import DOMAINS

POSITIVE_PERCENTAGES = (20, 80)


def write_subsampled_domain(domain: str, percentage: int, directory: Path) -> dict[str, str]:
    """Write `domain` with `percentage` positive rows into `directory`. Return paths by split."""
    paths = {}
    for split in ("train", "test"):
        original = get_data_directory("amazon") / f"{domain}_{split}.svmlight"
        lines = original.read_text().splitlines(keepends=True)
        is_majority = np.array([line.startswith("-") == (percentage < 50) for line in lines])
        is_kept = is_majority | (np.cumsum(~is_majority) <= is_majority.sum() / 4)
        path = directory / f"{domain}{percentage}_{split}.svmlight"
        path.write_text("".join(itertools.compress(lines, is_kept)))
        paths[split] = str(path)
    return paths


def main() -> None:
    directory = Path(sys.argv[1]).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    domains: dict[str, Any] = {name: f"amazon/{name}" for name in DOMAINS}
    for name, percentage in itertools.product(DOMAINS, POSITIVE_PERCENTAGES):
        domains[f"{name}{percentage}"] = write_subsampled_domain(name, percentage, directory)
    tasks = [
        f"{source}->{target}{percentage}"
        for source, target in itertools.permutations(DOMAINS, 2)
        for percentage in POSITIVE_PERCENTAGES
    ]
    path, output_directory = directory / "shift.yaml", directory / "run"
    path.write_bytes(dump_yaml({"domains": domains, "tasks": tasks} | read_preset("sparse")))
    command = [*LAUNCH, str(path), *sys.argv[2:], "--out", str(output_directory)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    summary = pd.read_parquet(output_directory / "summary.parquet").set_index(["entry", "task"])
    table = 100 * summary.target_accuracy.unstack("entry")
    estimates = summary.estimated_shares["delivered"].map(lambda text: json.loads(text)["1"])
    percentages = table.index.str[-2:]
    table["prior error"] = abs(estimates[table.index] - percentages.astype(int) / 100)
    print(table.groupby(percentages + "% positive").mean().T.round(3).to_string())
    print(f"\nAll\n{table.mean().round(3).to_string()}")


if __name__ == "__main__":
    main()
