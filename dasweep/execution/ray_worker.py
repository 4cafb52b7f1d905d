"""The Tune actor that runs one job after another. It imports no more than that needs."""

# ruff: noqa: E402
from dasweep.execution.process_settings import raise_gc_threshold

raise_gc_threshold()  # before the imports: no other code of this package runs earlier in a worker

import pickle
import socket
import traceback
from collections.abc import Callable
from typing import Any

from ray import tune
from ray._raylet import setproctitle  # type: ignore[attr-defined]


class PackWorker(tune.Trainable):
    """Passes the job in its `config` to the function `run_job`, which returns any traceback."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["resources"]])

    def setup(self, config: dict[str, Any], **parameters: Callable[[Any], str | None]) -> None:
        self.run_job = parameters["run_job"]

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            return {"done": True, "traceback": self._execute(pickle.loads(self.config["job"]))}
        except Exception:  # Tune would retry it, and then lose the traceback
            return {"done": True, "traceback": traceback.format_exc()}

    def _execute(self, job: Any) -> str | None:
        # The dashboard shows this title. An actor's name cannot change with its jobs.
        setproctitle(f"ray::PackWorker.train {job.title}")
        refresh_directory_cache(job)
        if not job.run.journal.exists():
            advice = "--out must be a URL, or on a shared mount"
            return f"the node {socket.gethostname()} cannot read {job.run.path}: {advice}"
        return self.run_job(job)


def refresh_directory_cache(job: Any) -> None:
    """Make the files of `job` that other nodes have written visible on this one."""
    job.run.refresh_cache(next(iter(job.trials)).task)
