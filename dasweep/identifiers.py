"""Identifiers that every stage shares. Importing them is fast: they need no PyTorch."""

from typing import Literal, NamedTuple

from dasweep.storage.io import get_resource_directory

# Values of the summary's `entry` column that are not group names.
DELIVERED, LABEL_FREE, ORACLE, CEILING = "delivered", "label_free", "oracle", "target_supervised"
PRUNED = "pruned"  # the `error` in a pruned trial's record, and its `status` in a leaderboard
QUERIES = {path.stem: path for path in sorted(get_resource_directory("dashboards").glob("*.sql"))}

MetricName = Literal["accuracy", "balanced_accuracy", "macro_f1", "roc_auc"]


class TaskId(NamedTuple):
    """The names of a source domain and a target domain."""

    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> TaskId:
        """Return the task that `text` names as `source->target`."""
        source, _, target = text.partition("->")
        return cls(source, target)

    def __str__(self) -> str:
        return f"{self.source}->{self.target}"


class PackPosition(NamedTuple):
    """A trial's index in its pack, and the pack's trial count."""

    trial_index: int
    pack_size: int


class TrialId(NamedTuple):
    """A trial. Its string form, `<group>-<seed>-<number>`, is unique within its task."""

    task: TaskId
    seed: int  # the sweep's
    group: str
    number: int

    @classmethod
    def parse(cls, task: TaskId, name: str) -> TrialId:
        """Return the trial of `task` whose string form is `name`."""
        group, seed, number = name.rsplit("-", 2)
        return cls(task, int(seed), group, int(number))

    def __str__(self) -> str:
        return f"{self.group}-{self.seed}-{self.number:03}"
