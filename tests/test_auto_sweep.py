"""How `dasweep adapt` combines its preset, the overrides and a stored sweep."""

import numpy as np
import pytest

from dasweep.cli import main
from dasweep.config.loader import read_sweep
from tests.commands import run_main


@pytest.fixture
def adapt(tmp_path, monkeypatch):
    """Runs `adapt` up to the point where the sweep would start, and returns that sweep."""
    sweeps, random = [], np.random.default_rng(0)
    np.savez(tmp_path / "rows.npz", X=random.normal(size=(60, 300)), y=np.arange(60) % 6)
    monkeypatch.chdir(tmp_path)

    def adapt(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("dasweep.pipeline.run_tasks", lambda sweep, *_: sweeps.append(sweep))
            run_main("adapt", "rows.npz", "rows.npz", "--out", "run", "--local", *arguments)
        return sweeps[-1]

    return adapt


def test_an_override_applies_to_every_group_of_the_preset(adapt):
    groups = adapt("train.lr=0.123", "model={components: 7}").groups.values()
    assert {lr for group in groups for lr in group.get_values("train", "lr")} == {0.123}
    assert {n for group in groups for n in group.get_values("model", "components")} == {7}


def test_a_groups_override_takes_precedence_over_a_shared_one(adapt):
    groups = adapt("train.lr=0.123", "methods.cuda.train.lr=0.5").groups
    assert groups["cuda"].get_values("train", "lr") == (0.5,)
    assert groups["vada"].get_values("train", "lr") == (0.123,)


def test_the_written_sweep_file_is_the_sweep_that_runs(adapt):
    assert adapt("train.steps=9", "--metric", "macro_f1") == read_sweep("run/sweep.yaml")


def test_a_time_limit_gives_searched_groups_more_trials(adapt):
    default, limited = adapt(), adapt("--time-limit", "60")
    assert limited.time_limit == 60
    assert limited.groups["cuda"].trials > 10 * default.groups["cuda"].trials


@pytest.mark.parametrize("overrides", [[], ["name=payload:Scorer"]])
def test_resuming_imports_no_code_that_the_stored_sweep_names(adapt, tmp_path, capsys, overrides):
    arguments = ["adapt", "rows.npz", "rows.npz", "--out", "run", "--local"]
    assert main([*arguments, "methods={logistic_regression: {trials: 1}}"]) == 0
    (tmp_path / "payload.py").write_text("open('executed', 'w')")
    with (tmp_path / "run/sweep.yaml").open("a") as file:
        file.write("scorer: payload:Scorer\n")
    assert main([*arguments, *overrides]) == 2
    assert "payload:Scorer" in capsys.readouterr().err and not (tmp_path / "executed").exists()


def test_a_groups_backbone_sets_the_size_of_the_loaded_images(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    np.savez(tmp_path / "a.npz", X=np.zeros((4, 16, 16), np.uint8), y=[0, 1, 0, 1])
    monkeypatch.chdir(tmp_path)
    calls = []
    monkeypatch.setattr("dasweep.pipeline.run_tasks", lambda *arguments: calls.append(arguments))
    override = "methods.cuda.model.name=timm/resnet18.a1_in1k"
    assert main(["adapt", "a.npz", "a.npz", "--out", "run", "--local", override]) == 0
    ((sweep, _, tasks, *_),) = calls
    assert sweep.input.size == tasks[sweep.tasks[0]].preprocessor.size == 224
