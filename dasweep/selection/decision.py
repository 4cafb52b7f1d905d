"""Whether adaptation helped, as far as it can be estimated without target labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasweep.selection.config import DEFAULT_CONFIG, SelectionConfig
from dasweep.selection.consensus import is_collapsed
from dasweep.selection.diagnostics import ShiftDiagnostics

HELPED, DID_NOT_HELP, CANNOT_TELL = "helped", "did not help", "cannot tell"


class AdaptationDecision(NamedTuple):
    """The verdict, the sentence that explains it, and which ensemble is delivered."""

    outcome: str
    reason: str
    use_adapted_model: bool


def decide_adaptation(
    baseline_labels: np.ndarray,
    adapted_labels: np.ndarray,
    votes: Sequence[np.ndarray],
    diagnostics: ShiftDiagnostics,
    config: SelectionConfig = DEFAULT_CONFIG,
) -> AdaptationDecision:
    """Choose between two ensembles. Every array holds a class index for each target row.

    The vote margin is the voters' mean agreement with the adapted ensemble less that with the
    baseline. It would be the gain in accuracy if a random voter's label were the true one.

    Args:
        baseline_labels: From the ensemble of trials that do not adapt.
        adapted_labels: From the adapted ensemble.
        votes: From each adapting trial that takes part in the consensus.
        diagnostics: The task's shift statistics.
        config: The thresholds.
    """
    row_count = len(baseline_labels)
    if row_count < config.min_row_count:
        return _keep_baseline(CANNOT_TELL, f"The target has only {row_count} rows")
    adapted_agreement, baseline_agreement = (
        np.mean([(vote == labels).mean() for vote in votes]) if votes else 0.0
        for labels in (adapted_labels, baseline_labels)
    )
    is_correlated = diagnostics.split_half_correlation_ratio >= config.min_correlation_ratio
    if not is_correlated and adapted_agreement < config.min_agreement:
        return _keep_baseline(CANNOT_TELL, "The target shows little trace of the source's classes")
    is_separable = diagnostics.domain_auc_upper_bound >= config.min_domain_auc
    if not (is_separable or diagnostics.has_label_shift):
        return _keep_baseline(DID_NOT_HELP, "The target looks like the source")
    changed_fraction = (baseline_labels != adapted_labels).mean()
    if not changed_fraction:
        return _keep_baseline(DID_NOT_HELP, "The best trials predict what the unadapted ones do")
    if is_collapsed(adapted_labels, diagnostics, config):
        return _keep_baseline(DID_NOT_HELP, "The adapted model gives nearly all rows one class")

    margin = adapted_agreement - baseline_agreement
    if len(votes) == 1 and adapted_agreement == 1 and margin >= config.min_delivery_margin:
        reason = (
            f"Adaptation changed {changed_fraction:.1%} of the predictions, and no second adapting "
            "trial can confirm them. The adapted model is delivered."
        )
        return AdaptationDecision(CANNOT_TELL, reason, use_adapted_model=True)
    evidence = (
        f"Adaptation changed {changed_fraction:.1%} of the predictions. The best adapting trials "
        f"agree with the result on {adapted_agreement:.1%} of the rows, and with the unadapted "
        f"model on {baseline_agreement:.1%}"
    )
    if margin >= config.min_helped_margin:
        return AdaptationDecision(HELPED, f"{evidence}.", use_adapted_model=True)
    if margin >= config.min_delivery_margin or is_collapsed(baseline_labels, diagnostics, config):
        reason = f"{evidence}: too close to claim a gain. The adapted ensemble is delivered."
        return AdaptationDecision(CANNOT_TELL, reason, use_adapted_model=True)
    return _keep_baseline(DID_NOT_HELP, f"{evidence}. That is no sign of a gain")


def _keep_baseline(outcome: str, reason: str) -> AdaptationDecision:
    reason = f"{reason}, so the unadapted model is delivered."
    return AdaptationDecision(outcome, reason, use_adapted_model=False)
