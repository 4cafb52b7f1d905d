"""An image sweep over wide ranges, with the default pruning and with none, in this process.

python -m benchmarks.pruning
"""

import tempfile
import time
from pathlib import Path

import pandas as pd

from dasweep.cli import main as run_command

SWEEP = """
domains: {mnist: mnist, usps: usps}
tasks: [mnist->usps]
hold_out: 0.005
methods:
  cuda:
    trials: 16
    round: 16
    model: {dropout: {uniform: [0.1, 0.7]}}
    train: {steps: 400, batch_size: 64, jitter: true, lr: {log_uniform: [1e-4, 3e-2]}}
    target_weight: {log_uniform: [0.03, 10]}
    source_weight: 0
    target_fakes_weight: 0
resources: {cpus_per_worker: 1}
"""


def main() -> None:
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        spec = Path(directory, "pruning.yaml")
        spec.write_text(SWEEP)
        for index, pruning in enumerate(["null", "[]"]):
            run, start_time = Path(directory, str(index)), time.process_time()
            override = f"methods.cuda.pruning={pruning}"
            if status := run_command(["launch", str(spec), override, "--local", "--out", str(run)]):
                raise SystemExit(status)
            summary = pd.read_parquet(run / "summary.parquet").set_index("entry")
            accuracies = (100 * summary.target_accuracy).to_dict()
            results[pruning] = {"CPU seconds": time.process_time() - start_time, **accuracies}
    print(pd.DataFrame(results).T.rename_axis("pruning").round(2).to_string())


if __name__ == "__main__":
    main()
