"""The settings that `dasweep adapt --encoder` chooses, on every pair of reviews_text.

It is one launch, so that each review is embedded once.

python -m benchmarks.encoder DIR [key=value ...]
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.datasets import read_reviews_text
from benchmarks.processes import LAUNCH
from dasweep.config.document import dump_yaml
from dasweep.config.presets import read_preset

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    directory, domains = Path(sys.argv[1]), {}
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in read_reviews_text().items():
        table.to_csv(directory / f"{name}.csv", index=False)
        domains[name] = {"train": f"{name}.csv"}
    settings = read_preset("tabular")
    spec = directory / "encoder.yaml"
    spec.write_bytes(dump_yaml({"domains": domains, "input": {"encoder": ENCODER}} | settings))
    subprocess.run([*LAUNCH, spec, *sys.argv[2:], "--out", directory], check=True)


if __name__ == "__main__":
    main()
