"""The constants of label-free selection. docs/selection.md explains the rules that use them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionConfig:
    """`python -m benchmarks.adapt` measures alternatives to these values on stored runs."""

    # A trial that gives one class this fraction of the rows has collapsed, unless that class
    # has `min_dominant_prior` of the source too.
    min_collapsed_fraction: float = 0.99
    min_dominant_prior: float = 0.9

    # The consensus of a diverse pool, which has at least this many classical trials.
    min_classical_trial_count: int = 4
    max_voters_per_group: int = 6
    dawid_skene_iterations: int = 3
    vote_weight: float = 0.3  # below 1, since the voters' errors are correlated

    # The consensus of networks alone. Chosen on Amazon, reviews_text, office_caltech and digits.
    reference_fraction: float = 0.3
    propagation_steps: int = 6

    max_ensemble_size: int = 8

    # The decision.
    min_row_count: int = 20
    # Below both of these, the target is unrelated to the source.
    min_correlation_ratio: float = 0.3
    min_agreement: float = 0.8
    min_domain_auc: float = 0.6  # below it, the source can stand for the target
    min_delivery_margin: float = 0.01  # a vote margin: see `decide_adaptation`
    min_helped_margin: float = 0.06


DEFAULT_CONFIG = SelectionConfig()
