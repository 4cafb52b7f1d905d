"""From a round's sampled settings to jobs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dasweep.config.schema import SweepConfig
from dasweep.data.prepared import PreparedTask
from dasweep.engine.config import ModelConfig, TrainConfig, TrialConfig, is_import_path
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.networks import resolve_network_name
from dasweep.engine.rng import derive_seed
from dasweep.errors import BadInput
from dasweep.execution.fitting_job import ClassicalTrialConfig, FittingJob
from dasweep.execution.training_job import TrainingJob
from dasweep.execution.trial_job import TrialJob
from dasweep.identifiers import TrialId
from dasweep.methods import ClassicalMethod
from dasweep.search.study import RoundStudy
from dasweep.selection.label_shift import shrink_target_prior
from dasweep.storage.records import TrialRecord

MAX_MLP_PACK_SIZE = 16  # on a CPU, larger packs are no faster
MAX_PACK_WEIGHTS = 2**23  # a larger array is allocated from the system anew at every step


def build_jobs(
    study: RoundStudy, trials: Sequence[TrialId], data: PreparedTask, sweep: SweepConfig
) -> Iterator[TrialJob]:
    """Yield the jobs that run `trials` of `study` on `data`, within the resources of `sweep`.

    Every launch packs a round in the same way, so that floating-point rounding is the same too.
    """
    method, resources = study.group.method_class, sweep.resources
    if issubclass(method, ClassicalMethod):
        configs = {
            t: ClassicalTrialConfig(
                derive_trial_seed(t, study.group.trial_seed), _get_options(study, t)
            )
            for t in trials
        }
        yield FittingJob(study.run, data, configs, method, shrink_target_prior(data))
        return
    by_structure: dict[object, list[tuple[TrialId, TrialConfig]]] = defaultdict(list)
    for trial in trials:
        config = build_trial_config(study, trial, data.codec.shape)
        # An inherited name comes from a stored record, which must never choose what is imported.
        if is_import_path(config.model.name) and config.model.name not in sweep.network_names:
            raise BadInput(f"the record of {study.parent} names a network that the sweep does not")
        by_structure[config.structure].append((trial, config))
    prior, interval = shrink_target_prior(data), resources.checkpoint_seconds
    for members in by_structure.values():
        model = members[0][1].model
        pack_size = resources.pack_size or _choose_pack_size(model, data.codec.shape, len(members))
        position = study.group.pack_position
        for pack in itertools.batched(members, 1 if position else pack_size):
            yield TrainingJob(
                study.run, data, dict(pack), prior, study.parent, interval, pack_position=position
            )


def build_trial_config(study: RoundStudy, trial: TrialId, shape: Shape) -> TrialConfig:
    """Return the configuration of `trial` of `study`, a gradient method's, for rows of `shape`."""
    group, params = study.group, study.get_params(trial)
    if parent := study.parent:
        model = ModelConfig.from_settings(TrialRecord.load(study.run, parent).settings)
    else:
        model = ModelConfig(**group.resolve_section("model", params))
    model = replace(model, name=resolve_network_name(model.name, shape))
    train = TrainConfig(**group.resolve_section("train", params))
    options, seed = _get_options(study, trial), derive_trial_seed(trial, group.trial_seed)
    return TrialConfig(seed, group.method_class, model, train, options)


def derive_trial_seed(trial: TrialId, trial_seed: int | None) -> int:
    """Return the seed of `trial`, which is its group's `trial_seed` if that is set."""
    return derive_seed(str(trial.task), str(trial)) if trial_seed is None else trial_seed


def _get_options(study: RoundStudy, trial: TrialId) -> object:
    settings = study.group.resolve_section("method", study.get_params(trial))
    return study.group.method_class.Settings(**settings)


def _choose_pack_size(model: ModelConfig, shape: Shape, trial_count: int) -> int:
    """Return the size that splits `trial_count` trials evenly into the fewest packs that fit."""
    if model.name != "mlp":  # other networks run one after the other, and gain nothing
        return 1
    weight_count = (model.components or math.prod(shape)) * model.hidden
    max_size = max(1, min(MAX_MLP_PACK_SIZE, MAX_PACK_WEIGHTS // weight_count))
    return math.ceil(trial_count / math.ceil(trial_count / max_size))
