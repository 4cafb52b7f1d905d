"""A study's suggestions."""

import itertools

from dasweep.config.loader import read_sweep
from dasweep.search.study import RoundStudy, open_journal
from dasweep.storage.run_directory import RunDirectory


def test_as_many_trials_as_choices_run_each_combination_once(tmp_path):
    spaces = "model: {hidden: {choice: [4, 8, 16]}}, train: {lr: {choice: [0.1, 0.01]}}"
    sweep = read_sweep("amazon", [f"methods={{source_only: {{trials: 6, round: 2, {spaces}}}}}"])
    run, combinations = RunDirectory(tmp_path), []
    for _ in range(3):  # each round in a new launch
        journal = open_journal(run.journal)
        study = RoundStudy(run, journal, sweep.tasks[0], 0, sweep.groups["source_only"])
        trials = study.ask_round()
        combinations += [(p["hidden"], p["lr"]) for p in map(study.get_params, trials)]
        study.tell_round(dict.fromkeys(trials, 0.5))
    assert sorted(combinations) == sorted(itertools.product([4, 8, 16], [0.1, 0.01]))
