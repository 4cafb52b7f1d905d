"""A sweep's trials without dasweep: in the reference loop, alone or under Ray Tune."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from benchmarks.reference_trainer import ReferenceTrainer, to_reference_input
from dasweep.config.schema import GroupConfig, SweepConfig
from dasweep.data.prepared import PreparedTask
from dasweep.engine.config import ModelConfig, TrainConfig, TrialConfig
from dasweep.engine.scaling import fit_scalers
from dasweep.engine.training_data import build_batch
from dasweep.execution.ray_cluster import connect_to_cluster
from dasweep.execution.ray_head import start_ray

LeaderboardRow = dict[str, Any]


def build_reference_trainer(
    group: GroupConfig, data: PreparedTask, row: LeaderboardRow, device: str = "cpu"
) -> ReferenceTrainer:
    """Return the reference loop for the trial `row` of `group`, with `data` on `device`."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    settings = _parse_settings(row)
    train = TrainConfig(**group.resolve_section("train", settings))
    options = group.method_class.Settings(**group.resolve_section("method", settings))
    trial = TrialConfig(0, group.method_class, ModelConfig.from_settings(settings), train, options)
    arrays = {name: data.read_rows(domain.sample_path) for name, domain in data.domains.items()}
    samples = {name: build_batch(*arrays[name]) for name in arrays}
    scalers = fit_scalers(trial.model, samples, samples)
    rows = {name: to_reference_input(scalers[name](samples[name].rows), device) for name in samples}
    class_counts = dict(zip(map(str, data.classes), data.class_counts, strict=True))
    shape = rows["source"].shape[1:] if trial.model.name == "mlp" else data.codec.shape
    labels = torch.tensor(arrays["source"][1], device=device)
    return ReferenceTrainer(trial, rows, labels, class_counts, shape)


def measure_reference_seconds(
    group: GroupConfig, data: PreparedTask, row: LeaderboardRow, device: str
) -> float:
    """Return the training time, without setup, of the trial `row` of `group` on `data`.

    If `device` is a GPU, an untimed run first loads its kernels.
    """
    wait_for_device = torch.get_device_module(device).synchronize
    if device != "cpu":
        list(build_reference_trainer(group, data, row, device).run())
    trainer = build_reference_trainer(group, data, row, device)
    wait_for_device()
    start_time = time.perf_counter()
    list(trainer.run())
    wait_for_device()
    return time.perf_counter() - start_time


def measure_tune_seconds(
    sweep: SweepConfig, data: Mapping[str, PreparedTask], leaderboard: pd.DataFrame, directory: Path
) -> float:
    """Return the time that Ray Tune and Optuna take for the studies of `sweep` in `leaderboard`.

    `data` holds the tasks by name, and Tune writes to `directory`. Each core runs one trial.
    """
    start_time = time.perf_counter()
    with start_ray(None) as head, connect_to_cluster(head, sweep):
        for row in leaderboard.drop_duplicates(["task", "seed", "group"]).to_dict("records"):
            _run_study(sweep.groups[row["group"]], data[row["task"]], row, directory)
    return time.perf_counter() - start_time


def _parse_settings(row: LeaderboardRow) -> dict[str, Any]:
    """Restore the types that the leaderboard's `param_*` columns lose."""
    settings = {}
    for column, value in row.items():
        if not column.startswith("param_") or pd.isna(value):
            continue
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        elif isinstance(value, str) and value.startswith("{"):
            value = json.loads(value)
        settings[column.removeprefix("param_")] = value
    return settings


def _run_study(
    group: GroupConfig, data: PreparedTask, row: LeaderboardRow, directory: Path
) -> None:
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def train_trial(config: LeaderboardRow) -> dict[str, float]:
        trainer = build_reference_trainer(group, data, row | config)
        list(trainer.run())
        predicted_labels = trainer.ema_network(trainer.rows["source"])[1].argmax(1)
        return {"accuracy": float((predicted_labels == trainer.labels).float().mean())}

    distributions = {
        "uniform": tune.uniform,
        "log_uniform": tune.loguniform,
        "choice": lambda *values: tune.choice(values),
    }
    param_space = {
        f"param_{name}": distributions[space.distribution](*space.values)
        for name, space in group.search_spaces.items()
    }
    searcher = OptunaSearch() if param_space else None
    results = tune.Tuner(
        train_trial,
        param_space=param_space,
        tune_config=tune.TuneConfig(
            "max", "accuracy", searcher, num_samples=group.trials, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=str(directory), verbose=0),
    ).fit()
    assert not results.errors, results.errors[0]
