from pathlib import Path

from importlinter.cli import lint_imports

from tests.commands import trace_imports


def test_the_import_contracts_hold():
    assert lint_imports(str(Path(__file__).parents[1] / "pyproject.toml"), no_cache=True) == 0


def test_unknown_sweep_key_is_rejected_without_importing_pytorch():
    assert "torch" not in trace_imports("launch", "amazon", "train.step=1", status=2)[1]
