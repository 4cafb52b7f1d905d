"""Sweep files."""

import pytest

from dasweep.cli import main
from dasweep.config.document import BUILTIN_SWEEPS
from dasweep.config.loader import filter_sweep, read_sweep
from dasweep.errors import BadInput
from dasweep.execution.resources import NodeResources, ResourcePlan, plan_resources
from dasweep.identifiers import TaskId
from dasweep.storage.run_directory import escape_file_name

DOMAINS = "domains: {a: amazon/books, b: amazon/dvd}\n"


@pytest.fixture
def read_sweep_text(tmp_path):
    def read_sweep_text(text, *overrides):
        (tmp_path / "s.yaml").write_bytes(
            text if isinstance(text, bytes) else (DOMAINS + text).encode()
        )
        return read_sweep(str(tmp_path / "s.yaml"), overrides)

    return read_sweep_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  stpes: 3", "s.yaml:3: train.stpes: unknown key. Did you mean 'steps'?"),
        ("method: {}", "s.yaml:2: method: unknown key. Did you mean 'methods'?"),
        ("methods:\n  cuda:\n    target_wieght: 1", ":4: methods.cuda.target_wieght: unknown key"),
        ("methods:\n  cuda: {lr: 1}", ":3: methods.cuda.lr: belongs in train"),
        ("methods: {CUDA: {}}", "Did you mean 'cuda'?"),
        ("methods: {cuda: {prior: sorce}}", "'source', 'uniform' or 'none'"),
        ("methods: {cuda: {fakes: gausian}}", "Did you mean 'gaussian'?"),
        ("methods: {dirt_t: {}}", "Add a vada group"),
        ("methods: {vada: {}, dirt_t: {model: {hidden: 3}}}", "inherits its parent's model"),
        ("methods: {oracle: {method: cuda}}", "is reserved"),
        ("methods: {label_free: {method: cuda}}", "is reserved"),
        ("methods: {cuda: {trials: 0}}", "greater than or equal to 1"),
        ("seed: 1\nseed: 2", 's.yaml:3: found duplicate key "seed"'),
        ("train: {lr: [1, 2]}", "write {choice: [...]}"),
        ("train: {lr: {loguniform: [1, 2]}}", "Did you mean 'log_uniform'?"),
        ("train: {lr: {uniform: [2, 1]}}", "low below high"),
        ("train: {ramp: {log_uniform: [0, 1]}}", "above 0"),
        ("train: {lr: .nan}", "finite"),
        ("train: {steps: {uniform: [1, 9]}}", "only real numbers take a range"),
        ("train: {steps: true}", "should be a number"),
        ("tasks: [a->c]", "'c' is not a domain"),
        ("resources: {workers: 3}", "must be a multiple"),
        ("train:\n\tlr: 1", "s.yaml:3"),
        ("name: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (b"domains: {a: {train: gone.npz}}", "there is no file"),
        (b"name: caf\xe9", "UTF-8"),
        (b"", "needs the key"),
    ],
)
def test_an_error_names_its_location_and_the_fix(read_sweep_text, text, message):
    with pytest.raises(BadInput) as error:
        read_sweep_text(text)
    assert message in str(error.value) and "\n" not in str(error.value)


def test_an_error_in_an_override_names_the_override(read_sweep_text):
    with pytest.raises(BadInput, match="^override 'trian.steps=3': trian: .* 'train'"):
        read_sweep_text("", "trian.steps=3")


def test_an_override_that_no_group_inherits_is_refused(read_sweep_text):
    text = "methods: {cuda: {train: {lr: 0.1}}}"
    with pytest.raises(BadInput, match="^override 'train.lr=0.5': train.lr: has no effect"):
        read_sweep_text(text, "train.lr=0.5")
    assert read_sweep_text(text, "train.steps=5").groups["cuda"].sections["train"]["steps"] == 5


def test_network_arguments_can_hold_lists(read_sweep_text):
    group = read_sweep_text("model: {arguments: {widths: [4, 2]}}").groups["cuda"]
    assert group.sections["model"]["arguments"] == {"widths": [4, 2]}


def test_yaml_is_read_as_version_1_2(read_sweep_text):
    text = "train: {lr: 1e-2}\nmethods: {cuda: {prior: {no: 1, -1: 3}}}"
    group = read_sweep_text(text).groups["cuda"]
    assert group.sections["train"]["lr"] == 0.01
    assert group.sections["method"]["prior"] == {"no": 1, "-1": 3}


def test_a_group_overrides_the_sweep_which_overrides_the_methods_defaults(read_sweep_text):
    text = "train: {average: 0.5}\nmethods: {vada: {}, v: {method: vada, train: {average: 0.7}}}"
    groups = read_sweep_text(text).groups.values()
    assert [group.sections["train"]["average"] for group in groups] == [0.5, 0.7]
    assert read_sweep_text("").groups["vada"].sections["model"]["centre_logits"] is True


def test_an_override_changes_one_use_of_an_alias(read_sweep_text):
    groups = read_sweep_text(
        "methods: {cuda: &c {trials: 2}, vada: *c}", "methods.cuda.trials=5"
    ).groups
    assert (groups["cuda"].trials, groups["vada"].trials) == (5, 2)


def test_only_keeps_the_named_tasks_and_groups_with_their_parents():
    selected = filter_sweep(read_sweep("amazon"), ["dirt_t", "dvd->books"])
    assert list(selected.groups) == ["vada", "dirt_t"] and selected.ceiling is None
    assert selected.tasks == (TaskId("dvd", "books"),)


@pytest.mark.parametrize("name", BUILTIN_SWEEPS)
def test_shipped_sweeps_have_a_plan_that_starts_nothing(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["launch", name, "--dry-run", "resources.workers=1"]) == 0
    assert "Placement" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_names_stay_inside_their_directory_and_distinct():
    pairs = [("a_", "b"), ("a", "_b"), ("a__b", "c"), ("a", "b__c"), ("..", "x/y"), ("%2F", "=<é>")]
    names = [escape_file_name(TaskId(*pair)) for pair in pairs]
    assert len(set(names)) == len(pairs) and not any("/" in n or n[0] == "." for n in names)
    assert escape_file_name(TaskId("new york", "my_shop")) == "new york__my_shop"


@pytest.mark.parametrize(
    ("overrides", "cpus", "gpus", "expected"),
    [
        ([], 2, 0, ResourcePlan(1, 1, 0, 2)),
        (["tasks=books->dvd"], 16, 0, ResourcePlan(1, 3, 0, 5)),
        ([], 16, 2, ResourcePlan(1, 1, 0.25, 8)),
        ([], 2, 1, ResourcePlan(1, 1, 0.5, 2)),
        (["resources.gpus_per_worker=0"], 4, 1, ResourcePlan(1, 1, 0, 4)),
        (["resources.workers=4"], 32, 8, ResourcePlan(4, 3, 1, 2)),
        (
            ["resources.workers=2", "resources.gpus_per_worker=0.5"],
            4,
            1,
            ResourcePlan(2, 1, 0.5, 1),
        ),
    ],
)
def test_plan_resources_uses_the_available_cores_and_gpus(overrides, cpus, gpus, expected):
    assert plan_resources(read_sweep("amazon", overrides), [NodeResources(cpus, gpus)]) == expected


def test_no_worker_spans_two_nodes():
    sweep = filter_sweep(read_sweep("amazon"), ["cuda", "books->dvd"])
    assert plan_resources(sweep, [NodeResources(8, 0)] * 2) == ResourcePlan(1, 7, 0, 2)


def test_an_override_keeps_the_default_groups(read_sweep_text):
    groups = read_sweep_text("", "methods.cuda.trials=3").groups
    assert groups["cuda"].trials == 3 and "vada" in groups


def test_plan_resources_refuses_more_workers_than_gpus():
    sweep = read_sweep("amazon-multi-gpu")
    with pytest.raises(BadInput, match="4 GPUs"):
        plan_resources(sweep, [NodeResources(16, 2)])
