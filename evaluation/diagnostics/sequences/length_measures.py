"""The metrics and verdicts of the diagnostic `length`."""

from evaluation.diagnostics.sequences import base as shared
from evaluation.kinds import OVERLAP_MEASURES
from evaluation.results import MetricInfo
from simulators.worlds import CORRECT

MEASURES = {
    shared.EXCESS: shared.EXCESS_INFO,
    "termination_accuracy": MetricInfo(
        "Termination accuracy",
        "The balanced accuracy with which the model decides whether a string may end, where "
        "guessing gives 50%",
        best="high",
        share=True,
    ),
    "termination_error": MetricInfo(
        "Error of p(end)",
        "The mean absolute difference between the predicted and the true probability that "
        "the string ends",
        better="low",
        lowest=0,
    ),
    "termination_excess": MetricInfo(
        "Excess from termination (nats)",
        "The part of the excess cross-entropy that comes from predicting whether the string ends",
        better="low",
        lowest=0,
    ),
    "wrong_prefixes": MetricInfo(
        "Wrong prefixes",
        "The share of prefixes after which the tokens that the model accepts are not exactly "
        "the legal ones",
        best="low",
        share=True,
    ),
    "error_kappa": MetricInfo(
        "Errors shared by seeds (κ)",
        "How much more often than by chance different seeds err at the same prefixes, from 0 "
        "for chance to 1 for always",
        across_seeds=True,
    ),
    "error_agreement": MetricInfo(
        "Agreement between seeds",
        "The share of prefixes at which two seeds are both right or both wrong",
        share=True,
        across_seeds=True,
    ),
} | OVERLAP_MEASURES
VERDICT_MEANINGS = {
    CORRECT: "After every prefix of this walk, the model accepts exactly the legal tokens.",
    "wrong_symbol": "After this prefix, the model accepts an illegal token or rejects a legal one.",
    "ends_illegally": "The model accepts the end of the string where it may not end.",
    "refuses_to_end": "The model rejects the end of the string where it may end.",
}
