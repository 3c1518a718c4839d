"""Findings on planted results, with their p-values computed a second way."""

from dataclasses import replace
from functools import cache
from itertools import count, product

import numpy as np
import pytest
from scipy import optimize, stats

from app.formats import amount
from evaluation import statistics
from evaluation.analysis import declared_views, pairing, results_table
from evaluation.analysis.configurations import Configuration, RunRecord, spec_settings
from evaluation.analysis.results_table import MetricKey
from evaluation.declarations.views import View
from evaluation.findings import finding, significance
from evaluation.results import Metric
from evaluation.specs import RunSpec
from evaluation.studies import bundled
from store.runs import planning
from tests.fixtures.labs import spec

SHIFTS = ("ood_mag", "ood_hor", "ood_obj", "ood_col")
BY_SPLIT = [{"title": split, "split": split} for split in ("id", *SHIFTS)]
CURRENT = RunSpec.model_validate(spec()).scorer_versions()
_numbers = count()


@cache
def _spec(n, trained=False):
    kinds = {"model": "scratch", "method": "finetune"} if trained else {"model": "baseline"}
    return RunSpec.model_validate(spec(n=n, **kinds)).model_dump(mode="json")


def answers(right, n=100, split="id", control=None):
    """Returns the accuracy of a model that is right on the questions with these indices."""
    right = set(range(right) if isinstance(right, int) else right)
    labels = {"control": control} if control else {}
    metric = statistics.proportion("accuracy", split, len(right), n, labels)
    return replace(metric, errors=tuple(0.0 if at in right else 1.0 for at in range(n)))


def error(value, margin=None, n=100, **more):
    ends = (None, None) if margin is None else (value - margin, value + margin)
    return Metric("force_mape", "id", value, *ends, n, **more)


def planted(model, *seeds, method="Plain", smoke=False, n=100, trained=False, **fields):
    """Returns a configuration, and each of its seeds' metrics by the run's id."""
    values = dict.fromkeys(RunRecord._fields, "") | {
        "status": "succeeded", "world_key": "w", "model_label": model, "method_label": method,
        "model_size": None, "stage": None, "scorer_versions": CURRENT,
    } | fields  # fmt: skip
    runs = [
        RunRecord(**values | {"id": f"r{(at := next(_numbers))}", "number": at, "seeds": str(seed)})
        for seed in range(len(seeds))
    ]
    stored = {
        run.id: [("accuracy", metric) for metric in np.ravel(metrics)]
        for run, metrics in zip(runs, seeds, strict=True)
    }
    specs = [_spec(n, trained) | ({"smoke": {}} if smoke else {})]
    return Configuration(runs, specs=specs), stored


def table_of(*members):
    stored = {run: metrics for _, of_member in members for run, metrics in of_member.items()}
    return results_table.build([configuration for configuration, _ in members], stored)


def errors_of(table):
    return {
        (run, *result.place): metric.errors
        for result in table.rows()
        for run, metric in zip(result.runs, result.by_run, strict=True)
        if metric.errors
    }


def found(*members, paired=True, metric="accuracy", **view):
    table, view = table_of(*members), View(title="x", metric=metric, **view)
    filled = declared_views.fill(view, table, [MetricKey("accuracy", metric)])
    return finding.find(filled, errors_of(table) if paired else {}, amount)


def said(*members, **view):
    return [sentence.text for sentence in found(*members, **view).sentences]


def evidence(first, second, paired=True):
    """Compares two models, each given as a list with one metric for each seed."""
    table = table_of(planted("A", *first), planted("B", *second))
    return significance.compare(*table.rows(), errors_of(table) if paired else {})


def test_a_model_that_beats_its_baseline_only_in_distribution():
    def splits(right, shifted, control=None):
        return [
            answers(right, control=control),
            *(answers(shifted, 100, s, control) for s in SHIFTS),
        ]

    lora = planted("LoRA", splits(range(6, 41), 8) + splits(16, 10, "coast") + splits(2, 0, "copy"))
    p = 5 * stats.binomtest(6, 6 + 25).pvalue  # the smallest of five in Holm's procedure
    assert said(lora, columns=BY_SPLIT, baselines="copy, coast", compare="baselines") == [
        f"LoRA is above the baseline coast in distribution (35% against 16%, paired p = {p:.3f}); "
        "and below it, though not significantly, on all 4 shifts (8% against 10%)."
    ]
    assert said(lora, columns=BY_SPLIT, compare="columns") == [
        "LoRA is below its result in distribution on all 4 shifts "
        "(8% against 35%, unpaired p < 0.001)."
    ]


def test_without_stored_errors_the_test_is_unpaired_and_says_so():
    members = planted("A", answers(45)), planted("B", answers(30))
    assert said(*members) == ["A is above B (45% against 30%, paired p < 0.001)."]
    p = stats.fisher_exact([[45, 55], [30, 70]]).pvalue
    assert said(*members, paired=False) == [
        f"A is above B (45% against 30%, unpaired p = {p:.3f})."
    ]


@pytest.mark.parametrize("other", [{"world_key": "another"}, {"n": 101}])
def test_different_items_are_never_paired(other):
    rival = planted("B", answers(30, other.get("n", 100)), **other)
    [sentence] = said(planted("A", answers(45)), rival)
    assert "unpaired" in sentence


def test_fishers_test_and_holms_correction_agree_with_references():
    random = np.random.default_rng(0)
    for sizes in random.integers(1, 60, (60, 2)).tolist():
        hits = [int(random.integers(size + 1)) for size in sizes]
        table = [[hit, size - hit] for hit, size in zip(hits, sizes, strict=True)]
        assert pairing.fisher(hits, sizes) == pytest.approx(stats.fisher_exact(table).pvalue)
    assert significance.holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])


def test_seeds_and_items_both_count_as_in_banerjees_test():
    first, second = [1.0, 1.3, 1.1], [2.0, 2.4, 2.1, 2.2]

    def excess(level):
        items = 2 * (0.2 * stats.t.isf(level / 2, 99) / stats.t.isf(0.025, 99)) ** 2
        seeds = sum(
            (stats.t.isf(level / 2, len(v) - 1) * stats.sem(v)) ** 2 for v in (first, second)
        )
        return items + seeds - (np.mean(first) - np.mean(second)) ** 2

    measured = evidence(*([error(value, 0.2) for value in side] for side in (first, second)))
    assert measured.p == pytest.approx(optimize.brentq(excess, 1e-9, 0.9), rel=0.01)


@pytest.mark.parametrize(("seeds", "deviation"), [(1, 0), (3, 0.03), (3, 0.15)])
@pytest.mark.parametrize("paired", [True, False])
def test_equally_good_methods_are_rarely_told_apart(seeds, deviation, paired):
    random, trials = np.random.default_rng(1), 150

    def side(difficulty):
        skills = random.normal(0.5, deviation, seeds)
        noisy = (difficulty + random.normal(0, 0.15, 60) < skill for skill in skills)
        return [answers(np.flatnonzero(right).tolist(), 60) for right in noisy]

    tests = (evidence(side(d), side(d), paired) for d in random.random((trials, 60)))
    assert sum(test.p < 0.05 for test in tests) <= stats.binom.isf(0.01, trials, 0.05)


def test_many_equal_models_rarely_give_a_winner():
    random, claims = np.random.default_rng(2), 0
    for _ in range(40):
        rights = (np.flatnonzero(row).tolist() for row in random.random((8, 100)) < 0.5)
        members = [planted(f"M{at}", answers(right)) for at, right in enumerate(rights)]
        claims += any(s.strength == "significant" for s in found(*members).sentences)
    assert claims <= 5  # without a correction, a third of such tables would have one


def test_the_items_said_to_be_needed_do_settle_the_gap():
    [sentence] = found(planted("A", answers(range(8, 54))), planted("B", answers(40))).sentences
    assert sentence.strength == "not significant" and "though not significantly" in sentence.text
    needed = int(sentence.needed.split()[1].replace(",", ""))
    assert sentence.needed.endswith("items (now 100) would settle this gap, if it holds.")
    draws = np.random.default_rng(3).multinomial(needed, [0.14, 0.08, 0.78], 1000)
    assert 0.72 < np.mean([pairing.mcnemar(*draw[:2]) < 0.05 for draw in draws.tolist()]) < 0.88


def test_seeds_that_disagree_ask_for_more_seeds():
    lucky = planted("A", *(answers(right, 1000) for right in (900, 850, 350)))
    [sentence] = found(lucky, planted("B", *[answers(400, 1000)] * 3)).sentences
    assert sentence.strength == "not significant" and "seeds (now 3)" in sentence.needed


def test_each_of_two_seeds_must_show_the_gap():
    assert evidence([answers(90), answers(39)], [answers(40)]).p == 1
    both = evidence([answers(90), answers(48)], [answers(40)])
    assert both.p == pytest.approx(stats.binomtest(0, 8).pvalue)


def test_a_lower_error_is_better():
    baselines = [error(v, 0.1, labels={"control": c}) for c, v in (("copy", 9), ("coast", 3))]
    members = (
        planted(name, [error(value, 0.1), *baselines]) for name, value in (("A", 5), ("B", 1))
    )
    assert said(*members, metric="force_mape", baselines="copy, coast") == [
        "B is better than the baseline coast (1 against 3, unpaired p < 0.001).",
        "A is worse than the baseline coast (5 against 3, unpaired p < 0.001).",
        "B is better than A (1 against 5, unpaired p < 0.001).",
    ]


def test_the_method_matters_and_size_only_with_one_method():
    rights = {"Direct": (10, 12, 11), "Working": (20, 40, 60), "Harness": (100, 100, 100)}
    members = [
        planted(
            f"Net · {size}", answers(right), method=method, model_size=size,
            method_caveat="scaffolded" * (method == "Harness"),
        )
        for method, by_size in rights.items()
        for size, right in zip((1, 2, 3), by_size, strict=True)
    ]  # fmt: skip
    result = found(*members, rows="method", columns="model")
    assert [(s.topic, s.text.partition(" (")[0]) for s in result.sentences] == [
        ("Between methods", "Harness is above Direct and Working at all 3 sizes"),
        ("Between the other methods", "Working is above Direct at all 3 sizes"),
        ("Effect of size", "Net · 3 is above Net · 1 for Working"),
    ]
    assert "not significantly above it for Direct and Harness" in result.sentences[2].text
    assert result.caveats == ["Harness: “scaffolded”."] and "one seed" in result.method


@pytest.mark.parametrize(
    ("rival", "reason"),
    [
        (lambda: planted("B", error(9, 0.1), smoke=True), "Smoke runs"),
        (lambda: planted("B", error(9, 0.1), status="running"), "not finished"),
        (lambda: planted("B", error(9, 0.1), status="failed"), "failed"),
        (lambda: planted("B", error(9, 0.1), scorer_versions={"accuracy": "2"}), "scorer"),
        (lambda: planted("B", error(9, 0.1, n=7)), "only some of the items"),
        (lambda: planted("B", error(9)), "no interval"),
    ],
)
def test_what_cannot_be_compared_gets_a_reason_and_no_claim(rival, reason):
    result = found(planted("A", error(1, 0.1)), rival(), metric="force_mape")
    assert not result.sentences and reason in result.caveats[0]


@pytest.mark.parametrize("name", [name for name in bundled() if not name.endswith("-paper")])
def test_every_bundled_study_has_a_question_and_one_configuration_in_each_cell(name):
    study = bundled()[name]
    lineages = {chain.configuration_key(): chain for _, chain in planning.checked(study, {})}
    declared_views.check(study.views, lineages.values())
    assert study.question.endswith("?") and study.views
    runs = [spec_settings([s.model_dump(mode="json") for s in c.specs]) for c in lineages.values()]
    for view in study.views:
        if not isinstance(view.rows, str) and not isinstance(view.columns, str):
            for row, column in product(view.rows, view.columns):
                assert sum(all(s.admits(run) for s in (view, row, column)) for run in runs) == 1


def test_a_sentence_claims_only_the_shifts_that_a_model_was_tested_on():
    def tested(name, splits):
        both = ((answers(90, 100, split), answers(5, 100, split, "coast")) for split in splits)
        return planted(name, [metric for pair in both for metric in pair])

    members = tested("B", ("id", *SHIFTS[:2])), tested("A", ("id", *SHIFTS))
    every, some = said(*members, columns=BY_SPLIT, baselines="coast", compare="baselines")
    assert every.startswith("A is") and "on all 4 shifts" in every
    assert some.startswith("B is") and "on ood_mag and ood_hor" in some


def sizes(*rights, seeds=1):
    return [
        planted(f"Net · {size}", *[[answers(right), answers(5, control="coast")]] * seeds,
                model_size=size, trained=True)
        for size, right in enumerate(rights, 1)
    ]  # fmt: skip


def test_networks_trained_once_show_no_effect_of_size():
    baselines, between = found(*sizes(81, 17, 61), baselines="coast").sentences
    assert between.text == (
        "Net · 3 is below Net · 1 (61% against 81%, paired p < 0.001). "
        "The trend is not steady: Net · 2 gives 17%."
    )
    assert between.topic == "Between sizes" and not baselines.limit
    assert between.limit.startswith("With one seed each, the test covers items and not seeds")
    [steady] = found(*sizes(20, 15, 61, seeds=3)).sentences
    assert (steady.topic, steady.limit) == ("Effect of size", "") and "trend" not in steady.text


@pytest.mark.parametrize("rights", [(90, 20), (50, 49), (50, 49, 48)])
@pytest.mark.parametrize(("trained", "seeds"), [(True, 1), (True, 2), (True, 3), (False, 1)])
def test_every_sentence_on_networks_with_few_seeds_says_so(rights, trained, seeds):
    members = (planted(f"M{r}", *[answers(r)] * seeds, trained=trained) for r in rights)
    [sentence] = found(*members).sentences
    assert ("not seeds" in sentence.limit) == (trained and seeds < 3)


def test_a_significant_gap_that_rounding_hides_is_written_out():
    members = planted("A", error(0.5001, 1e-6)), planted("B", error(0.5003, 1e-6))
    assert said(*members, metric="force_mape") == [
        "A is better than B (0.500 against 0.500, a gap of 2.0e−04, unpaired p < 0.001)."
    ]


def test_a_bound_on_p_values_is_rounded_outwards():
    def model(name, *rights):
        return planted(name, [answers(r, 100, s) for r, s in zip(rights, SHIFTS, strict=False)])

    [text] = said(model("A", 40, 27), model("B", 20, 20), columns=BY_SPLIT, compare="rows")
    assert "p ≤ 0.016" in text  # 2 / 2**7 = 0.0156
    [text] = said(model("A", 40, 26), model("B", 20, 20), columns=BY_SPLIT, compare="rows")
    assert "p ≤ 0.032" in text  # 2 / 2**6 = 0.03125


def test_a_tally_without_a_significant_gap_is_not_significant():
    places = [(split,) for split in SHIFTS] + [SHIFTS[:2], SHIFTS[2:]]
    coast = [answers(5, 100, split, "coast") for split in SHIFTS]
    members = [
        planted(f"M{at}", [answers(6, 100, split) for split in splits] + coast)
        for at, splits in enumerate(places)
    ]
    [tally] = found(*members, columns=BY_SPLIT, baselines="coast", compare="baselines").sentences
    assert tally.text.startswith("8 results") and tally.strength == "not significant"


def test_an_error_and_an_accuracy_that_are_both_better_are_not_contrasted():
    members = planted("A", [error(1, 0.1), answers(90)]), planted("B", [error(5, 0.1), answers(9)])
    columns = [{"title": "Error", "metric": "force_mape"}, {"title": "Hits", "metric": "accuracy"}]
    table = table_of(*members)
    metrics = [MetricKey("accuracy", column["metric"]) for column in columns]
    filled = declared_views.fill(View(title="x", columns=columns), table, metrics)
    [sentence] = finding.find(filled, {}, amount).sentences
    assert sentence.text == (
        "A is better than B on Error (1 against 5, unpaired p < 0.001) "
        "and on Hits (90% against 9%, unpaired p < 0.001)."
    )


def test_a_negative_clause_speaks_of_any_shift_and_equal_values_are_given_once():
    def model(name, *rights):
        return planted(name, [answers(r, 100, s) for r, s in zip(rights, SHIFTS, strict=True)])

    view = {"columns": BY_SPLIT, "compare": "rows"}
    [text] = said(model("A", 41, 41, 41, 39), model("B", 40, 40, 40, 40), **view)
    assert "not significantly different from B on any of the 4 shifts" in text
    assert said(model("A", 0, 0, 50, 90), model("B", 0, 0, 50, 90), **view) == [
        "A is level with B on all 4 shifts (0–90%, equal in each case)."
    ]


def test_places_without_a_result_do_not_count_against_a_leader():
    def model(name, right, methods):
        return [planted(name, answers(right), method=f"M{at}") for at in range(methods)]

    [text] = said(*model("A", 90, 5), *model("B", 10, 7), columns="method", compare="rows")
    assert text.startswith("A is above B for all 5 methods tested (90% against 10%")


@pytest.mark.parametrize(("rights", "overlap"), [((95, 50), True), ((91, 90), False)])
def test_two_seeds_whose_interval_covers_the_baseline_get_a_warning(rights, overlap):
    seeds = ([answers(right), answers(20, control="coast")] for right in rights)
    [sentence] = found(planted("A", *seeds, trained=True), baselines="coast").sentences
    assert sentence.strength == "significant" and ("overlap" in sentence.limit) == overlap


def test_a_finding_on_results_of_a_corrected_scorer_says_so():
    def caveats(versions):
        return found(
            *(planted(f"M{r}", answers(r), scorer_versions=versions) for r in (9, 90))
        ).caveats

    assert caveats(CURRENT) == [] and "may be wrong" in caveats({"accuracy": "1.0"})[0]


def test_two_gaps_that_ranges_would_hide_are_given_one_by_one():
    def model(name, *rights):
        return planted(name, [answers(r, 100, s) for r, s in zip(rights, SHIFTS, strict=False)])

    [text] = said(model("A", 40, 90), model("B", 10, 75), columns=BY_SPLIT, compare="rows")
    assert "(40% against 10%, and 90% against 75%, paired p" in text
