"""A launch deletes no user file, and a damaged run never gives a different result."""

import itertools
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from dasweep.cli import main
from dasweep.ensemble import Ensemble
from dasweep.reporting.html import write_report
from dasweep.search.results import select_task_models
from tests.commands import extract_format1, read_leaderboard, read_predictions, read_summary

SWEEP = """\
domains:
  source: {train: source.csv, label: mood}
  target: {train: target.csv, label: mood}
tasks: [source->target]
input: {words: 40}
model: {hidden: 4}
train: {steps: 10, batch_size: 16, lr: {log_uniform: [3e-3, 1e-2]}}
methods:
  source_only: {trials: 1}
  vada: {trials: 2, round: 1}
  dirt_t: {from: vada, trials: 1}
ceiling: true
"""
LAUNCH = ["launch", "small.yaml", "--local", "--out", "run"]
ADAPT = ["adapt", "source.csv", "target.csv", "--label", "mood", "--local", "input.words=40"]
COMMANDS = {
    "launch": LAUNCH,
    "adapt": [*ADAPT, "methods={source_only: {trials: 1}, cuda: {trials: 1}}", "train.steps=10"]
    + ["--out", "run"],
}
PREDICT = ["predict", "run", "target.csv", "--out", "output.csv"]
FORMAT1_ADAPT = [*ADAPT, "model.hidden=4", "train.steps=40", "--out", "table_run"]
# The other files of an `adapt` run are handled by the same code as those of `launch`.
ADAPT_FILES = ("sweep.yaml", "run.json", "model.json")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty_file(path):
    path.write_bytes(b"")


def zero_file_middle(path):
    """Headers and footers stay valid, so only a checksum detects it in most formats."""
    content = bytearray(path.read_bytes())
    start, end = len(content) * 5 // 8, len(content) * 7 // 8
    content[start:end] = bytes(end - start)
    path.write_bytes(content)


DAMAGES = [truncate_file, zero_file_middle, Path.unlink]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Two small tables, the runs of format 1, and a finished run of each of `COMMANDS`."""
    directory = extract_format1(tmp_path_factory.mktemp("storage"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        Path("small.yaml").write_text(SWEEP)
        for name, arguments in COMMANDS.items():
            assert main(arguments) == 0
            Path("run").rename(name)
    return directory


@pytest.fixture(autouse=True)
def working_directory(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # The report takes most of a relaunch's time. The tests of `report` use the real one.
    monkeypatch.setattr("dasweep.reporting.html.write_report", lambda *_: None)


def restore_run(name):
    shutil.rmtree("run", ignore_errors=True)
    return Path(shutil.copytree(name, "run"))


def list_one_file_of_each_kind(run):
    """Files are of one kind if their paths differ only in the trial, a hash or a timestamp."""
    files = {}
    for path in sorted(path.relative_to(run) for path in Path(run).rglob("*") if path.is_file()):
        files.setdefault(re.sub(r"\w+-0-\d+|[0-9a-f]{8,}|tfevents.*\.", "", str(path)), path)
    return list(files.values())


def read_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def write_files(directory, names):
    for name in names:
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text("the user's")


def assert_same_results(actual, expected):
    actual, expected = Path(actual), Path(expected)
    for read_table in (read_leaderboard, read_summary, read_predictions):
        pd.testing.assert_frame_equal(read_table(actual), read_table(expected))
    assert (actual / "predictions.csv").read_text() == (expected / "predictions.csv").read_text()
    assert read_files(actual / "models") == read_files(expected / "models")


def assert_error_names(path, capsys):
    error = capsys.readouterr().err
    assert error.count("Error: ") == 1 and error.splitlines()[-1].startswith("Error: "), error
    assert path.name in error.splitlines()[-1]


@pytest.mark.parametrize(
    ("command", "damage"), [*itertools.product(COMMANDS, DAMAGES), ("adapt", empty_file)]
)
def test_relaunch_restores_results_or_names_the_damaged_file(command, damage, capsys):
    paths = list_one_file_of_each_kind(command)
    refused = set()
    for path in paths if command == "launch" else [p for p in paths if p.name in ADAPT_FILES]:
        damage(restore_run(command) / path)
        capsys.readouterr()
        if main(COMMANDS[command]):
            assert_error_names(path, capsys)
            refused.add(path.suffix if path.suffix == ".outputs" else path.name)
        else:
            assert_same_results("run", command)
    assert "run.json" in refused
    assert refused <= {"run.json", "journal.log", "sweep.yaml", ".outputs"}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "arguments",
    [["board", "run", "--sql", "select * from leaderboard"], ["board", "run"], PREDICT],
    ids=["query", "board", "predict"],
)
def test_reading_gives_the_original_output_or_one_line(arguments, damage, capsys):
    def run_command():
        Path("output.csv").write_text("")
        status = main(arguments)
        return status, *capsys.readouterr(), Path("output.csv").read_text()

    restore_run("launch")
    expected = run_command()
    for path in list_one_file_of_each_kind("launch"):
        damage("run" / path)
        status, _, error, _ = actual = run_command()
        if status:
            assert error.startswith("Error: ") and len(error.splitlines()) == 1
        elif path.name != "summary.parquet" or Path("run", path).exists():
            assert actual == expected, path  # without a summary, `board` shows each group's best
        shutil.copy("launch" / path, "run" / path)


@pytest.mark.parametrize(
    "pattern", ["run.json", "*.parquet", "leaderboards/*", "records/*/*.safetensors"]
)
@pytest.mark.parametrize("damage", [truncate_file, zero_file_middle])
def test_report_names_a_damaged_file(pattern, damage, monkeypatch, capsys):
    monkeypatch.setattr("dasweep.reporting.html.write_report", write_report)
    damage(path := next(restore_run("launch").glob(pattern)))
    assert main(["report", "run"]) == 2
    assert_error_names(path, capsys)


def test_report_skips_damaged_curves(monkeypatch):
    monkeypatch.setattr("dasweep.reporting.html.write_report", write_report)
    paths = sorted(restore_run("launch").glob("tensorboard/*/*/*.training"))
    for path, damage in zip(
        paths, [zero_file_middle, truncate_file, Path.unlink, truncate_file], strict=True
    ):
        damage(path)
    Path("run/report.html").unlink()
    assert main(["report", "run"]) == 0
    assert "dirt_t-0-000" in Path("run/report.html").read_text()


@pytest.mark.parametrize("damage", DAMAGES)
def test_extension_names_a_damaged_record(damage, capsys):
    damage(path := next(restore_run("launch").glob("records/*/vada*.outputs")))
    assert main([*LAUNCH, "methods.vada.trials=3"]) == 2
    assert_error_names(path, capsys)


def test_damaged_weights_and_rows_are_rebuilt_for_the_same_model():
    run = restore_run("launch")
    for path in [*run.glob("records/*/*.weights"), *run.glob("data/*/*.parquet")]:
        zero_file_middle(path)
    shutil.rmtree(run / "models")
    assert main(LAUNCH) == 0
    assert_same_results(run, "launch")


def test_invalid_journal_line_is_named(capsys):
    journal = restore_run("launch") / "journal.log"
    journal.write_bytes(journal.read_bytes() + b"not JSON\n")
    assert main(LAUNCH) == 2
    assert_error_names(journal, capsys)


def test_edited_predictions_are_kept_when_rebuilt():
    run = restore_run("launch")
    (run / "predictions.csv").write_text("my notes")
    assert main(LAUNCH) == 0
    assert_same_results(run, "launch")
    assert [path.read_text() for path in run.glob("replaced/*/predictions.csv")] == ["my notes"]


def test_lost_target_labels_are_named(capsys):
    Path("labels.csv").write_text(pd.read_csv("target.csv").mood[:20].to_csv(index_label="row"))
    assert main(["refine", str(restore_run("launch")), "labels.csv"]) == 0
    expected = read_files("run/models")
    (path := next(Path("run").glob("target_labels/*.json"))).unlink()
    assert main(LAUNCH) == 2
    assert_error_names(path, capsys)
    assert read_files("run/models") == expected


def test_second_task_archives_the_runs_predictions_csv_but_not_the_users():
    run, arguments = restore_run("launch"), [*LAUNCH, "tasks=[source->target, target->source]"]
    assert main(arguments) == 0
    assert not (run / "predictions.csv").exists()
    write_files(run, ["predictions.csv"])
    assert main([*arguments, "methods.vada.trials=3"]) == 0
    assert (run / "predictions.csv").read_text() == "the user's"


def test_relaunch_repeats_a_new_column_of_the_target_in_the_predictions():
    run, target = restore_run("launch"), pd.read_csv("target.csv", dtype=str, na_filter=False)
    target.assign(ticket=[f"T{index}" for index in target.index]).to_csv("target.csv", index=False)
    for _ in range(2):
        assert main(LAUNCH) == 0
    assert pd.read_csv(run / "predictions.csv").ticket[3] == "T3"
    assert not (run / "replaced").exists()


def test_lost_summary_is_rebuilt_for_every_task():
    arguments = [*LAUNCH, "tasks=[source->target, target->source]"]
    assert main(arguments) == 0
    expected = read_summary(Path("run"))
    Path("run/summary.parquet").unlink()
    assert main(arguments) == 0
    pd.testing.assert_frame_equal(read_summary(Path("run")), expected)


@pytest.fixture
def other_selection_rule(monkeypatch):
    """Stands for a later release, whose rule delivers other trials."""

    def select_other_models(scheduler, task):
        return {
            seed: replace(s, delivered_ensemble=Ensemble({str(s.members[0]): 0.5}, temperature=9))
            for seed, s in select_task_models(scheduler, task).items()
        }

    monkeypatch.setattr("dasweep.pipeline.select_task_models", select_other_models)


@pytest.mark.usefixtures("other_selection_rule")
@pytest.mark.parametrize(("run", "arguments"), [("launch", LAUNCH), ("table_run", FORMAT1_ADAPT)])
def test_relaunch_keeps_the_model_that_another_rule_selected(run, arguments):
    restore_run(run)
    for _ in range(2):  # before and after the migration
        assert main([*arguments, "--out", "run"]) == 0
        assert read_files("run/models") == read_files(f"{run}/models")
        assert read_files("run/predictions") == read_files(f"{run}/predictions")
    assert json.loads(Path("run/run.json").read_text())["format"] == 2


@pytest.mark.usefixtures("other_selection_rule")
@pytest.mark.parametrize(("run", "arguments"), [("launch", LAUNCH), ("table_run", FORMAT1_ADAPT)])
@pytest.mark.parametrize("pattern", ["leaderboards/*", "predictions/*", "models/*/weights.*"])
def test_rebuilding_never_delivers_another_model(run, arguments, pattern, capsys):
    truncate_file(path := next(restore_run(run).glob(pattern)))
    assert main([*arguments, "--out", "run"]) == 2
    assert_error_names(path, capsys)
    shutil.rmtree("run/models/source__target")  # as the message advises
    assert main([*arguments, "--out", "run"]) == 0


@pytest.mark.parametrize(
    "name", ["run.json", "data/notes.txt", "models/a.txt", "predictions.csv", "journal.log"]
)
@pytest.mark.parametrize("command", COMMANDS)
def test_directory_with_a_reserved_name_is_refused_untouched(command, name, capsys):
    write_files("run", [name, "scratch/notes.txt"])
    expected = read_files("run")
    assert main(COMMANDS[command]) == 2
    assert_error_names(Path(name.partition("/")[0]), capsys)
    assert read_files("run") == expected


@pytest.mark.parametrize("content", ['{"status": "COMPLETED"}', '{"format": 1}', "[1]"])
def test_unrelated_manifest_is_refused_untouched(content, capsys):
    write_files("run", ["scratch/notes.txt"])
    Path("run/run.json").write_text(content)
    expected = read_files("run")
    assert main(LAUNCH) == 2
    assert "run.json was not written by dasweep" in capsys.readouterr().err
    assert read_files("run") == expected


def test_launch_and_relaunch_keep_the_users_files():
    directories = ["scratch", ".rows", "logs", "inputs", "embeddings", "replaced", "notes"]
    names = [".lock", ".x.partial", *(f"{name}/.x.partial" for name in directories)]
    write_files("run", [*names, "other_run/.dasweep-0.partial"])
    write_files("elsewhere", [".dasweep-0.partial"])
    Path("run/link").symlink_to(Path("elsewhere").resolve())
    expected = read_files("run")
    for _ in range(2):
        assert main(LAUNCH) == 0
        assert read_files("run").items() >= expected.items()
    assert Path("elsewhere/.dasweep-0.partial").exists()


@pytest.mark.parametrize("name", ["models", "summary.parquet", ".dasweep.tmp", "run.json"])
def test_symbolic_link_at_a_reserved_name_is_refused(name, capsys):
    Path("run").mkdir()
    Path("run", name).symlink_to("../unmounted")
    assert main(LAUNCH) == 2
    assert_error_names(Path(name), capsys)
    assert [path.name for path in Path("run").iterdir()] == [name]


def test_relaunch_deletes_the_temporary_files_of_a_killed_launch():
    names = ["records/source__target/.dasweep-0.partial", ".dasweep.tmp/rows/0.arrow"]
    write_files(restore_run("launch"), names)
    assert main(LAUNCH) == 0
    assert not read_files("run").keys() & set(names)
