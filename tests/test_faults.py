"""An interrupted launch resumes to the uninterrupted results, and leaves no process behind."""

import signal
from types import SimpleNamespace

import joblib
import pytest
import torch

from benchmarks.background_launch import BackgroundLaunch, assert_same_results, read_record_times
from dasweep.cli import main
from dasweep.engine.trainer import Trainer
from dasweep.errors import describe_resource_error
from dasweep.storage.records import TrialRecord
from tests.commands import read_leaderboard, run_locally, write_inputs

ONE_PACK = ["methods={vada: {trials: 3}}", "ceiling=false", "train.steps=30"]


@pytest.fixture(autouse=True)
def without_report(monkeypatch):
    monkeypatch.setattr("dasweep.reporting.html.write_report", lambda *_: None)


def inject_each_fault(arguments, run):
    """Launch three times: until Ctrl-C, until the driver is killed, and past a killed worker."""
    record_times = {}
    for fault, status in [("ctrl-c", 130), ("kill driver", -signal.SIGKILL), ("kill worker", 0)]:
        launch, record_count = BackgroundLaunch(arguments, run), len(record_times)
        if fault != "kill worker":
            assert launch.wait_until(lambda n=record_count: len(read_record_times(run)) > n)
        assert launch.inject_fault(fault)
        assert "Traceback" not in launch.wait_for_exit(status)
        assert record_times.items() < read_record_times(run).items()
        record_times = read_record_times(run)


def test_faults_on_ray_change_no_result(completed_run, tmp_path):
    inject_each_fault(["launch", completed_run.spec], tmp_path)
    assert_same_results(tmp_path, completed_run.run)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs a core for each of two workers")
def test_pack_on_two_workers_is_retried_after_losing_a_coordinator_or_all_workers(tmp_path):
    # The workers hold every core, so no retry starts while a dead job has its placement group.
    arguments = ["launch", write_inputs(tmp_path), *ONE_PACK, "train.steps=100"]
    arguments += ["resources.workers=2", f"resources.cpus_per_worker={joblib.cpu_count() // 2}"]
    run, earlier_workers = tmp_path / "run", set()
    launch = BackgroundLaunch([*arguments, "resources.checkpoint_seconds=0"], run)

    def find_new_workers():
        return set(launch.find_processes("ray::RayTrainWorker")) - earlier_workers

    for title in ("ray::PackWorker", "ray::TrainController"):
        assert launch.wait_until(lambda: len(find_new_workers()) == 2)
        earlier_workers |= find_new_workers()
        (coordinator,) = launch.find_processes(title)
        coordinator.kill()
    assert launch.wait_until(lambda: list(run.glob("records/*/*.checkpoint")))
    first_worker, second_worker = find_new_workers()
    second_worker.suspend()  # so that it cannot report the loss of the first
    first_worker.kill()
    second_worker.kill()
    launch.wait_for_exit(0)
    assert list(read_leaderboard(run).status) == ["complete"] * 3


def test_faults_in_the_process_pool_change_no_result(tmp_path):
    write_inputs(tmp_path)
    arguments = ["adapt", str(tmp_path / "home.svmlight"), str(tmp_path / "away.svmlight")]
    arguments += ["methods={source_only: {trials: 16, round: 1}}", "train.steps=150"]
    arguments += ["resources.cpus_per_worker=1"]
    inject_each_fault(arguments, tmp_path / "actual")
    assert main([*arguments, "--local", "--out", str(tmp_path / "expected")]) == 0
    assert_same_results(tmp_path / "actual", tmp_path / "expected")


@pytest.fixture(scope="module")
def one_pack_run(tmp_path_factory):
    """The sweep file and the uninterrupted run of one pack of three trials."""
    spec = write_inputs(tmp_path_factory.mktemp("one_pack"))
    run_locally(spec, *ONE_PACK, "--out", spec.with_name("run"))
    return spec, spec.with_name("run")


def interrupt_call(monkeypatch, owner, name, call_number):
    """Make call `call_number` of the method raise as Ctrl-C does. Return all calls' arguments."""
    method, calls = getattr(owner, name), []

    def record_call(self, *arguments):
        calls.append(arguments)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return method(self, *arguments)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def test_pack_interrupted_between_records_writes_only_the_missing_ones(
    one_pack_run, tmp_path, monkeypatch
):
    spec, expected_run = one_pack_run
    interrupt_call(monkeypatch, TrialRecord, "save", 2)
    run_locally(spec, *ONE_PACK, "--out", tmp_path, status=130)
    record_times = read_record_times(tmp_path)
    run_locally(spec, *ONE_PACK, "--out", tmp_path)
    assert len(record_times) == 1
    assert record_times.items() < read_record_times(tmp_path).items()
    assert_same_results(tmp_path, expected_run)


@pytest.mark.parametrize(("is_damaged", "resumed_step"), [(False, 17), (True, 0)])
def test_pack_resumes_from_its_checkpoint_unless_damaged(
    one_pack_run, tmp_path, monkeypatch, is_damaged, resumed_step
):
    spec, expected_run = one_pack_run
    arguments = [spec, *ONE_PACK, "resources.checkpoint_seconds=0", "--out", tmp_path]
    calls = interrupt_call(monkeypatch, Trainer, "compute_total_loss", 18)
    run_locally(*arguments, status=130)
    (checkpoint,) = tmp_path.glob("records/*/*.checkpoint")
    if is_damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:-2000] + b"\1" * 2000)
    run_locally(*arguments)
    assert len(calls) == 18 + (30 - resumed_step)
    assert not checkpoint.exists()
    assert_same_results(tmp_path, expected_run)


def test_journal_with_a_torn_line_and_a_stale_lock_resumes(one_pack_run, tmp_path, monkeypatch):
    spec, expected_run = one_pack_run
    interrupt_call(monkeypatch, Trainer, "compute_total_loss", 1)
    run_locally(spec, *ONE_PACK, "--out", tmp_path, status=130)
    with (tmp_path / "journal.log").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    (tmp_path / "journal.log.lock").touch()
    run_locally(spec, *ONE_PACK, "--out", tmp_path)
    assert_same_results(tmp_path, expected_run)


def test_job_whose_actor_dies_runs_four_times_and_then_fails():
    from dasweep.execution.ray_tune import JobCallback, JobChannel, JobSearcher  # imports Ray

    channel, attempt_count = JobChannel(), 0
    channel.pending_jobs.append("job")
    while channel.pending_jobs:
        attempt_count += 1
        JobSearcher(channel).suggest(trial_id := str(attempt_count))
        JobCallback(channel).on_trial_error(0, [], SimpleNamespace(trial_id=trial_id))
    assert attempt_count == 4
    assert channel.results.get_nowait() == ("job", "The worker process died.")


def test_out_of_memory_message_names_the_settings():
    with pytest.raises(RuntimeError) as error:
        torch.empty(2**50)
    assert "resources.pack_size" in describe_resource_error(str(error.value))
    assert describe_resource_error("ValueError: something else") is None
