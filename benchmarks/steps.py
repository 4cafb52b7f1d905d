"""The speed of a training step, as a multiple of the reference loop's, on one core or one GPU.

python -m benchmarks.steps [CASE ...] [--device cuda] [--without graphs|bfloat16 ...]
"""

import argparse
import itertools
import math
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import threadpoolctl
import torch
from scipy import sparse

from benchmarks.reference_trainer import ReferenceTrainer, to_reference_input
from dasweep.engine.config import ModelConfig, TrainConfig, TrialConfig
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.engine.networks import precision
from dasweep.engine.trainer import Trainer
from dasweep.engine.training_data import DomainData, InMemoryShard, TrainingData, build_batch
from dasweep.execution.process_settings import ALLOCATOR_ENV
from dasweep.methods import METHODS


class Case(NamedTuple):
    """A network and its random input. Rows are sparse if `nonzeros_per_row` is set."""

    shape: Shape
    model: ModelConfig
    batch_size: int
    class_count: int
    nonzeros_per_row: int = 0
    row_count: int = 512


CASES = {
    "text": Case((5000,), ModelConfig("mlp"), 128, 2, nonzeros_per_row=100),
    "wide-text": Case((100_000,), ModelConfig("mlp"), 128, 2, nonzeros_per_row=100, row_count=256),
    "table": Case((30,), ModelConfig("mlp", 128), 256, 3),
    "embeddings": Case((768,), ModelConfig("mlp", 128), 128, 10),
    "50-classes": Case((200,), ModelConfig("mlp"), 128, 50),
    "tiny": Case((8,), ModelConfig("mlp"), 40, 2, row_count=40),
    "usps": Case((28, 28, 1), ModelConfig("usps"), 64, 10),
    "svhn": Case((32, 32, 1), ModelConfig("svhn"), 64, 10),
    "vada_small": Case((32, 32, 3), ModelConfig("vada_small"), 64, 10),
}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {name: (name, {}) for name in METHODS}
VARIANTS["generator"] = "cuda", {"fakes": "generator"}
MLP_REPEAT_COUNT, CONVNET_REPEAT_COUNT = 9, 3
SECONDS_PER_REPEAT = 0.06


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--packs", type=int, nargs="+", default=[1, 16], help="the MLP's sizes")
    parser.add_argument("--methods", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--without", nargs="+", choices=["graphs", "bfloat16"], default=[])
    options = parser.parse_args()
    if not ALLOCATOR_ENV.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR_ENV)
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    torch.set_flush_denormal(True)
    if "bfloat16" in options.without:
        vars(precision)["has_bfloat16"] = lambda device: False
    uses_graphs = "graphs" not in options.without
    context = DistributedContext(torch.device(options.device), graphs=uses_graphs)
    table: dict[tuple[str, int], dict[str, str]] = {}
    for name in options.cases or CASES:
        case = CASES[name]
        pack_sizes = options.packs if case.model.name == "mlp" else [1]
        for pack_size, variant in itertools.product(pack_sizes, options.methods):
            reference_ms, engine_ms = compare_step_times(case, variant, pack_size, context)
            cell = f"{reference_ms / engine_ms:.1f} ({reference_ms:.1f})"
            table.setdefault((name, pack_size), {})[variant] = cell
    print("By case and pack size. In parentheses: the reference loop's milliseconds a step.")
    print(pd.DataFrame(table).T.to_string())


def compare_step_times(
    case: Case, variant: str, pack_size: int, context: DistributedContext
) -> np.ndarray:
    """Return the milliseconds per step and trial of the reference loop, and of the engine.

    Both train the method `variant` on `case`, on the device of `context`; the engine in a pack of
    `pack_size`. Their measurements alternate, so that other load on the machine affects both.
    """
    name, settings = VARIANTS[variant]
    method: Any = METHODS[name]
    model = replace(case.model, scaling="none", centre_logits=name in ("vada", "dirt_t"))
    train = TrainConfig(10**6, case.batch_size, average=method.defaults.get("average", 0.0))
    options = method.Settings(**settings)
    trials = [TrialConfig(seed, method, model, train, options) for seed in range(pack_size)]
    rows, labels = generate_rows(case), np.arange(case.row_count) % case.class_count
    domains = {
        domain: DomainData(InMemoryShard(*arrays), case.row_count, build_batch(*arrays))
        for domain, arrays in {"source": (rows, labels), "target": (rows, None)}.items()
    }
    class_counts = dict.fromkeys(map(str, range(case.class_count)), 1)
    task = TrainingData(domains, case.shape, rows[:0], labels[:0], class_counts, 0)
    inputs = dict.fromkeys(domains, to_reference_input(rows, str(context.device)))
    label_tensor = torch.tensor(labels, device=context.device)
    reference = ReferenceTrainer(trials[0], inputs, label_tensor, class_counts, case.shape)
    loops = reference.run(), Trainer(trials, task, context).run()
    is_gpu = context.device.type == "cuda"
    for loop in loops:
        list(itertools.islice(loop, 4 if is_gpu else 1))
    repeat_count = MLP_REPEAT_COUNT if case.model.name == "mlp" else CONVNET_REPEAT_COUNT
    times = [[measure_step_ms(loop, is_gpu) for loop in loops] for _ in range(repeat_count)]
    return np.median(times, 0) / [1, pack_size]


def generate_rows(case: Case) -> FeatureMatrix:
    """Return seeded random rows for `case`."""
    rng = np.random.default_rng(0)
    shape = case.row_count, math.prod(case.shape)
    if case.nonzeros_per_row:
        density = case.nonzeros_per_row / shape[1]
        return sparse.random_array(shape, density=density, format="csr", dtype="f", rng=rng)
    if len(case.shape) > 1:
        return rng.integers(256, size=shape, dtype=np.uint8)
    return rng.random(shape, np.float32)


def measure_step_ms(loop: Iterator[object], is_gpu: bool) -> float:
    """Return the milliseconds per step of `loop`: wall-clock time if `is_gpu`, else CPU time."""
    read_clock = time.perf_counter if is_gpu else time.process_time
    start_time, step_count = read_clock(), 0
    while read_clock() - start_time < SECONDS_PER_REPEAT:
        next(loop)
        step_count += 1
    if is_gpu:
        torch.cuda.synchronize()
    return 1000 * (read_clock() - start_time) / step_count


if __name__ == "__main__":
    main()
