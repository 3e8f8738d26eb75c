import pytest

from autoeval import Estimate
from autoeval.core.errors import Notice
from autoeval.evaluator.alerts import Baseline, Outcome
from autoeval.report.verdict import next_steps, verdict_on, verdict_on_several


def outcome(value, fail_under=None, name="monday", codes=()):
    described = {"metric": "accuracy", "method": "", "by_method": {}, "images": 500, "representations": {}}
    warnings = [Notice(code, "") for code in codes]
    result = Estimate(value=value, interval=(value - 0.03, value + 0.03), warnings=warnings, **described)
    return Outcome(name, result, Baseline(0.96, 0.96, 1000, 0, {}), None, fail_under)


@pytest.mark.parametrize(
    ("case", "style", "words"),
    [
        (outcome(0.29), "bad", "Accuracy has fallen from 96% to about 29%."),
        (outcome(0.29, 0.9), "bad", "That is below the required 90%."),
        (outcome(0.95, 0.9), "good", "against 96% in validation. That meets the required 90%."),
        (outcome(0.95, 0.955), "bad", "That is below the required 95.5%, though not for certain."),
        (outcome(0.95, codes=["outside_metaset"]), "unsure", "But these images are unlike any"),
    ],
)
def test_the_verdict_says_what_happened(case, style, words):
    verdict, (advice,) = verdict_on(case), next_steps(case)
    assert verdict.style == style and words in verdict.text
    assert ("Nothing for now" in advice.text) == (style == "good")


def test_of_several_targets_the_worst_is_named():
    verdict = verdict_on_several([outcome(0.95, 0.9), outcome(0.29, 0.9, "tuesday")])
    assert verdict.text == (
        "Accuracy has fallen from 96% on 1 of the 2 targets. The worst is tuesday, at about 29%. "
        "1 is below the required 90%."
    )


def test_an_ambiguous_target_gets_both_numbers_and_the_remedy():
    result = Estimate(
        value=0.5,
        metric="accuracy",
        method="ensemble",
        interval=(0.4, 1),
        warnings=[],
        by_method={"ensemble": 0.5},
        images=500,
        by_mix={"unchanged": 0.48, "changed": 0.97},
        by_class={"a": {"recall": 0.9}},
        representations={},
    )
    outcome = Outcome("day", result, Baseline(0.9, 0.9, 500, 0.3, {}))
    assert (
        "about 48% if the classes are as common as in validation, and 97% if not" in verdict_on(outcome).text
    )
    assert "20 random images labelled, which would settle" in next(next_steps(outcome)).text
