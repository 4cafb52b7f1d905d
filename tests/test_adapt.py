"""From the user's files to predictions, through the command line and through Python."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dasweep
from dasweep.cli import main
from tests.commands import read_summary, run_command, trace_imports
from tests.synthetic import CUSTOM_NETWORK, SmallNetwork, make_bar_images, make_word_counts

FAST_SETTINGS = {
    "methods": {"source_only": {"trials": 1}, "cuda": {"trials": 2}},
    "train": {"steps": 80},
}


def make_tickets(seed, row_count, domain_word):
    generator = np.random.default_rng(seed)
    angry = generator.random(row_count) < 0.5
    words = [["thanks", "lovely", "works"], ["broken", "refund", "awful"]]

    def write_text(is_angry):
        phrase = " ".join(generator.choice(words[int(is_angry)], 2))
        return f'my "{domain_word}", {phrase} {generator.integers(99)}'

    return pd.DataFrame(
        {
            "id": range(row_count),
            "text": [write_text(is_angry) for is_angry in angry],
            "wait": np.where(
                generator.random(row_count) < 0.1, np.nan, generator.normal(angry * 5.0, 3)
            ),
            "desk": generator.choice(["north", domain_word], row_count),
            "mood": np.where(angry, "angry", "calm"),
        }
    )


@pytest.fixture(scope="module")
def adapt_run(tmp_path_factory):
    """Two pooled source files and a labeled target, with nothing set but the label."""
    directory, target = tmp_path_factory.mktemp("adapt_run"), make_tickets(2, 150, "router")
    make_tickets(0, 120, "kettle").to_csv(directory / "a.csv", index=False)
    make_tickets(1, 80, "oven").to_csv(directory / "b.tsv", index=False, sep="\t")
    target.to_csv(directory / "new.csv", index=False)
    process = run_command("adapt", "a.csv", "b.tsv", "new.csv", "--label", "mood", cwd=directory)
    return SimpleNamespace(
        directory=directory, run=directory / "runs" / "new", target=target, process=process
    )


def test_predictions_csv_repeats_the_target_rows(adapt_run):
    rows = pd.read_csv(adapt_run.run / "predictions.csv")
    assert list(rows.columns[-4:-1]) == ["predicted", "confidence", "probability_angry"]
    pd.testing.assert_frame_equal(rows.iloc[:, :-4], pd.read_csv(adapt_run.directory / "new.csv"))
    accuracy = (rows.predicted == rows.mood).mean()
    assert accuracy == read_summary(adapt_run.run).target_accuracy["delivered"] and accuracy > 0.9
    assert "ignored (an id): 'id'" in adapt_run.process.stdout and adapt_run.process.stderr == ""


def test_predict_reproduces_predictions_from_a_moved_run_without_ray(adapt_run, tmp_path):
    run = shutil.copytree(adapt_run.run, tmp_path / "moved")
    model, target = run / "models" / "source__target", adapt_run.directory / "new.csv"
    assert "ray" not in trace_imports("predict", model, target, "--out", tmp_path / "p.csv")[1]
    assert (tmp_path / "p.csv").read_bytes() == (run / "predictions.csv").read_bytes()
    assert {path.name for path in run.glob("models/*/*")} == {"model.json", "weights.safetensors"}


def test_model_predicts_frames_with_columns_in_any_order(adapt_run):
    run = dasweep.Run(adapt_run.run)
    model, shuffled = run.model(), adapt_run.target.iloc[:, ::-1].drop(columns=["id", "mood"])
    assert model.classes == ["angry", "calm"]
    assert model.predict(shuffled).tolist() == run.predictions().predicted.tolist()
    np.testing.assert_allclose(
        model.predict_proba(shuffled).max(1), run.predictions().confidence, atol=1e-6
    )
    assert set(run.leaderboard("source->target").method) >= {"source_only", "cuda", "vada"}
    with pytest.raises(dasweep.BadInput, match="lacks the column 'wait'"):
        model.predict(shuffled.drop(columns="wait"))


def test_sweep_file_can_be_launched_and_is_never_overwritten(adapt_run, monkeypatch, capsys):
    spec = adapt_run.run / "sweep.yaml"
    before = spec.read_bytes()
    process = run_command("launch", spec, "--local", "--out", adapt_run.run)
    assert "trials to run" in adapt_run.process.stdout and "trials to run" not in process.stdout
    monkeypatch.chdir(adapt_run.directory)
    assert main(["adapt", "a.csv", "new.csv", "--label", "mood"]) == 2
    assert "holds a different sweep" in capsys.readouterr().err and spec.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adapt", "a.csv", "new.csv", "--out", "x"], "has no labels"),
        (["adapt", "a.csv", "old.csv", "--out", "x"], "no file or directory old.csv"),
        (["adapt", "a.csv", "new.csv", "--out", "x", "train.step=1"], "Did you mean 'steps'"),
        (
            ["adapt", "a.csv", "new.csv", "--out", "x", "--label", "mood", "model.name=usps"],
            "needs images",
        ),
        (["predict", "runs/new", "new.csv", "--out", "new.csv"], "would overwrite"),
        (["predict", "runs", "new.csv", "--out", "p.csv"], "holds no model"),
    ],
)
def test_bad_input_is_one_line_before_any_training(
    adapt_run, arguments, message, monkeypatch, capsys
):
    monkeypatch.chdir(adapt_run.directory)
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(adapt_run.directory.glob("x/records"))


def test_predict_does_not_overwrite_a_label_file(adapt_run, tmp_path, monkeypatch):
    monkeypatch.chdir(adapt_run.directory)
    (label_file := tmp_path / "to_label.csv").write_text("row,mood\n3,good\n")
    assert main(["predict", "runs/new", "new.csv", "--out", str(label_file)]) == 2
    assert label_file.read_text() == "row,mood\n3,good\n"


def write_image_directories(directory):
    for name, (images, labels) in (
        ("old", make_bar_images(0, 90)),
        ("new", make_bar_images(1, 40, shifted=True)),
    ):
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = directory / name / (str(9 + label) if name == "old" else "") / f"{number:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(path)
    return directory / "old", directory / "new", 9 + labels


def test_custom_network_on_images_loads_only_when_named(tmp_path):
    source, target, labels = write_image_directories(tmp_path)
    run = dasweep.adapt(
        source,
        target,
        out=tmp_path / "run",
        settings=FAST_SETTINGS | {"model": {"name": CUSTOM_NETWORK}},
    )
    rows = pd.read_csv(tmp_path / "run" / "predictions.csv")
    assert rows.file.tolist() == [f"{number:02}.png" for number in range(40)]
    assert (rows.predicted == labels).mean() > 0.9
    with pytest.raises(dasweep.BadInput, match="If you trust that code"):
        run.model()
    images = [Image.open(path) for path in sorted(target.iterdir())]
    predicted = run.model(networks=[SmallNetwork]).predict(images)
    assert predicted.tolist() == rows.predicted.astype(str).tolist()
    assert b"target_fakes" in next(tmp_path.glob("run/tensorboard/*/cuda*/*training")).read_bytes()


def test_arrays_adapt_inside_an_event_loop_beside_the_callers_ray(tmp_path):
    script = """
import asyncio, json, sys, dasweep, numpy
from dasweep.config.loader import read_sweep
from dasweep.execution import ray_cluster, ray_head
from tests.synthetic import make_word_counts
async def notebook():
    (x, y), (new, truth) = make_word_counts(0, 200), make_word_counts(1, 100, shifted=True)
    run = dasweep.adapt(x, new, y.astype(str), out=sys.argv[1], settings=json.loads(sys.argv[2]))
    assert (run.model().predict(new) == truth.astype(str)).mean() > 0.7
sweep = read_sweep("quickstart")
with ray_head.start_ray(None) as endpoint, ray_cluster.connect_to_cluster(endpoint, sweep):
    import ray
    held = ray.put("still here")
    asyncio.run(notebook())
    assert ray.get(held) == "still here"
"""
    subprocess.run([sys.executable, "-c", script, tmp_path, json.dumps(FAST_SETTINGS)], check=True)


def test_python_raises_the_error_of_the_command(tmp_path):
    rows, labels = make_word_counts(0, 20)
    with pytest.raises(dasweep.BadInput, match="has 5 features"):
        dasweep.adapt(rows.toarray(), np.ones((9, 5)), labels, out=tmp_path, quiet=True)
