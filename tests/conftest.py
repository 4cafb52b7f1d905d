import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.commands import run_locally, write_inputs


def pytest_configure():
    """Tests run in several processes, where waiting threads would only spin."""
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def completed_run(tmp_path_factory):
    """One complete run, whose path has special characters for URLs and globs. Do not change it."""
    directory = tmp_path_factory.mktemp("completed")
    spec, run = write_inputs(directory / "inputs"), directory / "run [1] #é"
    run_locally(spec, "--out", run)
    return SimpleNamespace(spec=spec, run=run)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Decoded images stay out of the user's cache directory. Pretrained models stay in it."""
    with pytest.MonkeyPatch.context() as patch:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(default)))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DASWEEP_DASHBOARD", "0")  # it is a third of a small launch's work
        yield


@pytest.fixture
def float32(monkeypatch):
    """Modules run without bfloat16, whose rounding would hide or mimic a bug."""
    monkeypatch.setattr("dasweep.engine.networks.precision.has_bfloat16", lambda _: False)


@pytest.fixture
def workspace(tmp_path):
    from tests.table_files import Workspace  # the engine's tests must load on Python 3.12

    return Workspace(tmp_path)
