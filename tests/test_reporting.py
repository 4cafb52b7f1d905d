"""The board, and the report in a real browser."""

import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from dasweep.identifiers import QUERIES
from dasweep.reporting.html import write_report
from dasweep.storage import event_files
from tests.commands import (
    extract_format1,
    read_leaderboard,
    read_summary,
    run_locally,
    run_main,
    trace_imports,
    write_inputs,
)
from tests.synthetic import make_word_counts

SPECIAL_CLASSES = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    "=1+1 & 5%_",
]
ALL_CHARTS_DRAWN = "[...document.querySelectorAll('.chart')].every(chart => chart.children.length)"


@pytest.fixture(scope="module")
def special_character_run(tmp_path_factory):
    """Two tasks with special characters in every name. The second target has no labels."""
    directory = tmp_path_factory.mktemp("special_characters")
    for seed, name in enumerate("abc"):
        rows, codes = make_word_counts(seed, 120, shifted=seed > 0)
        labels = {"y": np.array(SPECIAL_CLASSES)[codes]} if name != "c" else {}
        np.savez(directory / f"{name}.npz", X=rows.toarray(), **labels)
    names = "=a_1 %#", "<b>{&}$\\", "c~^"
    sweep = {
        "name": "<i>x</i>",
        "domains": {
            name: {"train": f"{file}.npz"} for name, file in zip(names, "abc", strict=True)
        },
        "tasks": [f"{names[0]}->{target}" for target in names[1:]],
        "seed": [0, 1],
        "train": {"steps": 20, "lr": {"uniform": [0.005, 0.02]}},
        "methods": {"source_only": {"trials": 2}, "<u>|'": {"method": "cuda", "trials": 4}},
    }
    (directory / "sweep.yaml").write_text(json.dumps(sweep))
    run_locally(directory / "sweep.yaml", "--out", directory / "run")
    return directory / "run"


@pytest.fixture(scope="module")
def adapt_run(tmp_path_factory):
    """`dasweep adapt` on tables whose target has no labels, older customers and a new plan."""
    directory, random = tmp_path_factory.mktemp("adapt"), np.random.default_rng(0)
    for name, mean_age, plans in [("old", 30, ["a", "b"]), ("new", 50, ["a", "<b>gold"])]:
        table = pd.DataFrame({"<i>age": random.normal(mean_age, 5, 200).round(6)})
        table["plan"] = random.choice(plans, 200)
        if name == "old":
            table["label"] = np.where(table.plan == "a", "stays", "leaves")
        table.to_csv(directory / f"{name}.csv", index=False)
    files = [directory / name for name in ("old.csv", "new.csv")]
    run_main("adapt", *files, "--local", "--out", directory / "run", "train.steps=10")
    return directory / "run"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that must show no error or dialog, and request nothing but its file."""
    page, errors = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda r: r.url.endswith("report.html") or errors.append(r.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not errors


def run_board(capsys, *arguments, status=0):
    capsys.readouterr()
    run_main("board", *arguments, status=status)
    return "".join(capsys.readouterr())


def read_board(capsys, *arguments):
    return pd.read_csv(io.StringIO(run_board(capsys, *arguments, "--format", "csv")))


def open_report(page, run):
    page.goto((run / "report.html").as_uri())


def read_leaderboard_column(page, name):
    index = page.locator("#leaderboard th").all_inner_texts().index(name)
    return page.locator(f"#leaderboard td:nth-child({index + 1})").all_inner_texts()


@pytest.mark.parametrize("name", QUERIES)
def test_shipped_query_runs_on_a_real_run(completed_run, name, capsys):
    assert read_board(capsys, completed_run.run, "--sql", name).empty == (name == "failures")


def test_query_spans_runs(completed_run, special_character_run, capsys):
    query = "select run, count(*) as n from leaderboard group by run order by n"
    counts = read_board(capsys, completed_run.run, special_character_run, "--sql", query).n
    assert counts.tolist() == [len(read_leaderboard(completed_run.run)), 24]


def test_board_names_each_run_if_their_entries_collide(completed_run, tmp_path, capsys):
    copy = shutil.copytree(completed_run.run, tmp_path / "copy")
    entries = set(read_board(capsys, completed_run.run, copy).entry)
    assert {f"{completed_run.run}: delivered", f"{copy}: delivered"} <= entries
    assert "Did adaptation help?" in run_board(capsys, completed_run.run, copy)


def test_bad_query_or_directory_gets_one_line(completed_run, tmp_path, capsys):
    corrupt = shutil.copytree(completed_run.run, tmp_path / "corrupt")
    (corrupt / "summary.parquet").write_bytes(b"PAR1")
    for arguments, message in [
        ((completed_run.run, "--sql", "select nothing from summary"), "nothing"),
        ((completed_run.run, "--sql", "pick"), "picks"),
        ((tmp_path,), "not a run directory"),
        ((corrupt,), "summary.parquet is damaged"),
    ]:
        (line,) = run_board(capsys, *arguments, status=2).splitlines()
        assert message in line


def test_board_shows_the_verdict_without_importing_training_libraries(completed_run):
    output, modules = trace_imports("board", completed_run.run)
    delivered = read_summary(completed_run.run).loc["delivered"]
    assert f"{100 * delivered.target_accuracy:.2f}" in output.split()
    assert delivered.reason in " ".join(output.split())
    assert not {"torch", "ray", "sklearn"} & modules


def test_names_stay_text_in_a_spreadsheet(special_character_run, capsys):
    text = run_board(capsys, special_character_run, "--format", "csv")
    assert list(csv.reader(io.StringIO(text)))[1][0] == "'=a_1 %#-><b>{&}$\\"


def test_report_opens_with_the_result_and_draws_its_charts(completed_run, page):
    open_report(page, completed_run.run)
    delivered = read_summary(completed_run.run).loc["delivered"]
    assert f"{100 * delivered.target_accuracy:.1f}%" in page.inner_text(".headline")
    assert delivered.reason in page.inner_text("#results")
    page.wait_for_function(ALL_CHARTS_DRAWN)
    assert {"Before", "After", "Confusion", "Losses"} <= set(page.inner_text(".task").split())


def test_report_leaderboard_sorts_and_filters(completed_run, page):
    open_report(page, completed_run.run)
    trials = read_leaderboard(completed_run.run)
    page.get_by_role("button", name="seconds").click()
    page.get_by_role("button", name="target_accuracy").click()
    expected = [f"{100 * value:.2f}" for value in sorted(trials.target_accuracy, reverse=True)]
    assert read_leaderboard_column(page, "target_accuracy") == expected
    page.fill("#filter", "vada")
    expected = trials[trials.group == "vada"].trial.tolist()
    assert sorted(read_leaderboard_column(page, "trial")) == expected


def test_report_fits_a_phone_screen(adapt_run, page):
    page.set_viewport_size({"width": 390, "height": 800})
    open_report(page, adapt_run)
    page.wait_for_selector(".chart svg")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_axis_ticks_are_distinct_if_trials_nearly_tie(completed_run, tmp_path, page):
    run = shutil.copytree(completed_run.run, tmp_path / "run")
    (path,) = (run / "leaderboards").iterdir()
    trials = pd.read_parquet(path)
    trials.assign(score=1.0, target_accuracy=0.953 + 1e-5 * trials.index).to_parquet(path)
    run_main("report", run)
    open_report(page, run)
    figure = page.locator("figure", has_text="Score against")
    figure.locator(".ytick").first.wait_for()
    for selector in (".xtick", ".ytick"):
        labels = figure.locator(selector).all_text_contents()
        assert len(set(labels)) == len(labels) > 1
    assert "t-SNE" in page.inner_text(".task") and "importance" not in page.inner_text("body")


def test_adapt_report_names_its_files_and_shows_the_shift_before_source_accuracy(adapt_run, page):
    open_report(page, adapt_run)
    assert page.inner_text("h1") == "old.csv → new.csv"
    text = page.inner_text("body")
    assert text.index("Predictions") < text.index("What shifted") < text.index("source_accuracy")
    assert "<i>age" in text and "<b>gold" in text
    assert page.locator("b, i").count() == 0


def test_report_holds_no_value_of_a_numeric_column(adapt_run):
    report = (adapt_run / "report.html").read_text()
    for name in ("old.csv", "new.csv"):
        values = pd.read_csv(adapt_run.with_name(name), dtype=str)["<i>age"]
        assert not [value for value in values if len(value) > 7 and value in report]


def test_special_characters_stay_text_with_and_without_labels(special_character_run, page):
    open_report(page, special_character_run)
    assert page.inner_text("h1") == "<i>x</i>" and "<b>{&}$\\" in page.inner_text("#results")
    assert "as the mean of 2 seeds" in page.inner_text(".headline")
    for index, confusion_count in enumerate([1, 0]):
        page.select_option("#task", index=index)
        section = page.locator(".task").nth(index)
        for name in SPECIAL_CLASSES:
            section.locator(".chart").get_by_text(name).first.wait_for()
        assert section.get_by_text("Confusion").count() == confusion_count
        assert section.get_by_text("After adaptation").count() == 1
    assert page.locator("img, b, u, i").count() == 0


def test_report_can_be_written_before_any_task_has_finished(completed_run, tmp_path, page):
    run = shutil.copytree(completed_run.run, tmp_path / "run")
    for path in [run / "summary.parquet", run / "report.html", *run.glob("records/*/portrait*")]:
        path.unlink()
    run_main("report", run)
    open_report(page, run)
    assert "No task has finished" in page.inner_text(".headline")
    assert page.locator("#leaderboard tbody tr").count() == 14


def test_non_finite_logged_loss_leaves_the_charts_drawn(completed_run, tmp_path, page):
    run = shutil.copytree(completed_run.run, tmp_path / "run")
    trial = read_leaderboard(run).query("picked").trial.iloc[0]
    with event_files.CurveWriter(run / "tensorboard/home__away" / trial, trial, {}) as writer:
        for step, value in enumerate([0.5, np.nan, np.inf]):
            writer.add_scalars(step, {"loss/logged_only": value})
    page.goto(write_report(run).as_uri())
    page.wait_for_function(ALL_CHARTS_DRAWN, timeout=20_000)
    assert page.locator(".chart").get_by_text("logged_only").count() == 1


def test_headline_falls_back_to_accuracy_if_roc_auc_is_undefined(tmp_path, page):
    spec = write_inputs(tmp_path, relabel=lambda labels: np.full_like(labels, 3))
    overrides = "metric=roc_auc", "methods={source_only: {trials: 1}}", "ceiling=false"
    run_locally(spec, *overrides, "--out", run := tmp_path / "run")
    open_report(page, run)
    accuracy = 100 * read_summary(run).target_accuracy["delivered"]
    assert f"{accuracy:.1f}% accuracy on 150 target rows" in page.inner_text(".headline")


def test_format_1_run_has_a_board_and_a_report(tmp_path, page, capsys):
    run = extract_format1(tmp_path) / "table_run"
    accuracy = 100 * read_summary(run).target_accuracy["delivered"]
    assert f"delivered {accuracy:.2f}" in " ".join(run_board(capsys, run).split())
    for name in QUERIES:
        run_board(capsys, run, "--sql", name)
    run_main("report", run)
    open_report(page, run)
    assert f"{accuracy:.1f}%" in page.inner_text(".headline")
    assert {"Confusion", "Losses"} <= set(page.inner_text(".task").split())


def test_run_with_a_time_limit_is_not_reported_as_unfinished(completed_run, tmp_path):
    run = shutil.copytree(completed_run.run, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["sweep"]["methods"]["cuda"]["trials"] = 10_000
    for time_limit in (None, 60):
        manifest["sweep"]["time_limit"] = time_limit
        (run / "run.json").write_text(json.dumps(manifest))
        assert ("not finished" in write_report(run).read_text()) == (time_limit is None)
