"""Joint tables and what is scored on them, against the rows themselves."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency
from sklearn.metrics import f1_score

from rulemeld.logic.association import STRENGTHS, distance, log_likelihoods
from rulemeld.logic.bins import bins_of
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.formulas import Condition, less_one
from rulemeld.logic.rows import Rows
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.protocol.searching import Block
from rulemeld.strategies.meld.blocks import Lines, Scope
from rulemeld.strategies.meld.chance import Chance, evidence
from rulemeld.strategies.meld.drafts import DraftRule, ListScorer
from rulemeld.strategies.meld.objective import Objective
from rulemeld.strategies.meld.tables import Plan

FEATURES = (
    Feature("x", "number", cuts=(0.0, 1.0), has_missing=True),
    Feature("code", "number", values=(1.0, 2.0, 3.0), cuts=(1.0, 2.0)),
    Feature("word", "category", values=("a", "b"), has_missing=True, has_others=True),
)
VOCABULARY = Vocabulary("y", ("p", "q", "r"), FEATURES, ())
CUTS = [
    *(Condition("x", ">", 0.0), Condition("x", "<", 1.0), Condition("x", "=", 0.5)),
    *(Condition("code", "!=", 2.0), Condition("code", "<=", 1.0), Condition("word", "=", "a")),
]
FROZEN = Rule((Condition("x", ">", 1.0), Condition("word", "=", "b")), 0)


def scored(seed, costs=None):
    rng = np.random.default_rng(seed)
    x, code = rng.choice([-1, 0, 0.5, 0.7, 1, 2, np.nan], 900), rng.integers(1, 4, 900)
    word = Column("text", rng.integers(-1, 3, 900), ("a", "b", "rare"))
    labels = np.where(rng.random(900) < 0.8, (x > 0) + (code == 2) * 1, rng.integers(0, 3, 900))
    columns = {"x": Column.of_numbers(x), "code": Column.of_numbers(code), "word": word}
    rows, plan = Rows(Table("", columns), labels, 3), Plan(VOCABULARY, (FROZEN,)).adding(CUTS)
    shape = [len(axis) + 1 for axis in plan.axes]
    counts = np.zeros((plan.size, 3))
    cells = np.ravel_multi_index([rows.first_match(axis) for axis in plan.axes], shape)
    np.add.at(counts, (cells, labels), 1)
    chance, members = Chance(bins_of(VOCABULARY), 900, 3), np.bincount(labels)
    common = VOCABULARY, Objective(costs), Constraints(), chance, (0, 1, 2), members, np.ones(3)
    lines = Lines(Scope(*common, blocks=1, max_length=6, max_literals=99, seed=0), Block(0, 3))
    scorer = ListScorer(plan.read(counts), lines, 0.1, leniency=np.inf)
    literals = scorer.cells.literals
    rules = [
        Rule(tuple(literals[n] for n in rng.choice(len(literals), 2, False)), c) for c in (1, 2)
    ]
    return rows, scorer, RuleList((rules[0], FROZEN, rules[1]), 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_table_scores_any_list_over_its_cuts_as_the_rows_do(seed):
    rows, scorer, rules = scored(seed)
    assert set(CUTS) <= set(scorer.cells.literals)
    outcome = scorer.outcome(scorer.draft(rules))
    assert outcome.matches.tolist() == rows.count_matches(rules.clauses).tolist()
    loss = np.divide(*scorer.merit.fractions(outcome.hits, outcome.predicted)).sum()
    expected = f1_score(rows.labels, rules.predict(rows), average="macro")
    assert 1 - loss == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("costs", [None, np.array([1.0, 3.0, 2.0])])
@pytest.mark.parametrize("seed", range(6))
def test_a_rules_best_form_and_place_is_that_of_trying_them_all(seed, costs):
    _, scorer, rules = scored(seed, costs)
    whole = scorer.draft(rules)
    rest, (literals, label) = whole.without(2), whole.rules[2]
    bases = [literals, *less_one(literals)]
    added = [(), *((n,) for n in range(len(scorer.cells.literals)))]
    forms = {DraftRule(tuple(sorted({*base, *one})), label) for base in bases for one in added}
    drafts = [rest, *(rest.having(form, position) for form in forms for position in range(3))]
    found, _ = scorer.place(rest, whole.rules[2])
    assert scorer.worth(found) == pytest.approx(max(map(scorer.worth, drafts)), abs=1e-3)


def test_blurring_moves_a_share_of_the_rows_along_each_column():
    plan = Plan(VOCABULARY, ()).adding([Condition("code", "<=", 1.0)])
    assert plan.blurred(np.array([100, 0]), 0.02).tolist() == [98, 2]


def test_evidence_is_half_of_g_for_a_rule_that_favours_its_class():
    g = chi2_contingency([[12, 3], [18, 167]], correction=False, lambda_="log-likelihood")[0]
    assert evidence(12, 15, 30, 200) == pytest.approx(g / 2)
    assert evidence(3, 100, 30, 200) == evidence(2, 2, 2, 10_000) == 0


def test_a_site_with_the_same_odds_ratio_fits_best_at_strength_one():
    shares, skewed = np.array([[0.4, 0.1], [0.1, 0.4]]), np.array([[400, 20], [50, 40]])
    found = log_likelihoods(skewed, shares)
    g = chi2_contingency(skewed, correction=False, lambda_="log-likelihood")[0]
    assert (STRENGTHS[found.argmax()], found.max()) == (1, pytest.approx(g / 2, rel=1e-3))
    assert (log_likelihoods(np.full((2, 2), 25), shares) < 0).all()
    assert distance(np.full((2, 2), 25), shares) == 0 < distance(skewed, shares)
