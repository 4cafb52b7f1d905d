"""From a sweep's domains to each task's rows, and their fingerprints."""

from collections.abc import Iterator, Mapping, Sequence

from dasweep.config.schema import DomainConfig, SweepConfig
from dasweep.data.cache import validate_task
from dasweep.data.datasets import BUILTIN_DOMAINS
from dasweep.data.datasets.download import DownloadError, MissingDatasetError
from dasweep.data.split import DomainSplits, LabeledSplit
from dasweep.identifiers import TaskId
from dasweep.preprocessing.fitting import TaskData, TaskPreprocessor
from dasweep.storage.run_directory import RunDirectory


def load_tasks(
    sweep: SweepConfig, task_ids: Sequence[TaskId], run: RunDirectory
) -> dict[TaskId, TaskData]:
    """Read, preprocess and validate the tasks `task_ids` of `sweep`, storing rows in `run`."""
    names = list(dict.fromkeys(name for task in task_ids for name in task))
    domains = dict(zip(names, _load_domains([sweep.domains[name] for name in names]), strict=True))
    preprocess_task = TaskPreprocessor(sweep.input, run.rows, run.embeddings)
    tasks = {}
    for task in dict.fromkeys(task_ids):
        data = preprocess_task(str(task), domains[task.source].train, domains[task.target])
        validate_task(data.source, data.target, data.preprocessor.shape, sweep.resources.workers)
        tasks[task] = data
    return tasks


def load_domain(domain: DomainConfig) -> DomainSplits:
    """Return the splits of `domain`: a built-in name, files, or several domains to pool."""
    if isinstance(domain, str):
        return BUILTIN_DOMAINS[domain]()
    if isinstance(domain, tuple):
        parts = _load_domains(domain)
        train_splits = [part.train for part in parts]
        test_splits = [part.test for part in parts if part.test]
    else:
        train_splits = [LabeledSplit.from_file(path, domain.read_options) for path in domain.train]
        test_splits = [LabeledSplit.from_file(path, domain.read_options) for path in domain.test]
    test_split = LabeledSplit.concatenate(test_splits) if test_splits else None
    return DomainSplits(LabeledSplit.concatenate(train_splits), test_split)


def compute_fingerprints(
    sweep: SweepConfig, tasks: Mapping[TaskId, TaskData]
) -> Iterator[tuple[str, str]]:
    """Yield the hashes of `tasks` that must not change for a run of `sweep` to be resumed.

    Their names are keys of `run.json`: rewording one turns its check off for existing runs.
    """
    for task, data in tasks.items():
        source, target = task
        train_split, test_split = data.target.train, data.target.evaluation_split
        yield f"labels of {source}", data.source.labels.digest
        yield f"rows of {source} in {task}", data.source.metadata.digest
        yield f"rows of {target} in {task}", train_split.metadata.digest
        if sweep.ceiling and train_split.labels.classes:
            yield f"labels of {target}", train_split.labels.digest
        if test_split.labels.classes:
            yield f"test rows of {target} in {task}", test_split.metadata.digest
            yield f"test labels of {target}", test_split.labels.digest


def _load_domains(domains: Sequence[DomainConfig]) -> list[DomainSplits]:
    """Try all `domains` before failing, so that one error names every missing dataset."""
    splits, errors = [], []
    for domain in domains:
        try:
            splits.append(load_domain(domain))
        except (MissingDatasetError, DownloadError) as error:
            errors.append(error)
    if errors:
        raise type(errors[0])("; ".join(dict.fromkeys(map(str, errors))))
    return splits
