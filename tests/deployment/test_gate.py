import json
from pathlib import Path

import numpy as np
import pytest
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from rulemeld.clients.audit_log import AuditLog
from rulemeld.errors import InputError, RunError
from rulemeld.learners import make_learner
from rulemeld.logic.formulas import Condition, Join
from rulemeld.protocol.columns import CountCategories, Describe, NameCategories
from rulemeld.protocol.scoring import CountJoins, CountMatches
from rulemeld.protocol.searching import Block, CountBins, CountCells, Layout, Regions
from rulemeld.protocol.training import GrowTree, SumWeights, Train
from rulemeld.server.federation import GridFederation
from rulemeld.settings.loading import load_settings
from tests.deployment.sites import (
    MARKER,
    NAMES,
    Link,
    agreed,
    learn,
    rows_counted,
    write_policy,
    write_table,
)

OLD, NORTH, RICH = (
    Condition("age", ">", 60),
    Condition("ward", "=", "north"),
    Condition("income", ">", 30),
)


def set_policy(sites, text, names=NAMES):
    for name in names:
        write_policy(sites[name]["folder"], text)


def wire(link):
    parts = (part for reply in link.replies for part in get_all_nested_objects(reply).values())
    return b"".join(part.deflate() for part in parts).lower()


def own_rows(site):
    lines = Path(site["data"]).read_text().splitlines()[1:]
    return [dict(zip(("age", "ward", "income", "ill"), x.split(","), strict=True)) for x in lines]


def rows_behind(clause, rows):
    def holds(condition, row):
        cell = row[condition.column]
        if condition.op in ("=", "!="):
            return (cell == condition.value) == (condition.op == "=")
        return (float(cell) > condition.value) == (condition.op == ">")

    return sum(all(holds(condition, row) for condition in clause) for row in rows)


def test_a_forbidden_column_is_neither_described_nor_counted_nor_made_the_label(sites):
    link = Link(sites)
    federation = agreed(link)
    set_policy(sites, 'columns = ["age", "Ward", "ill"]')
    with pytest.raises(RunError, match="does not allow the column 'income'"):
        federation.total(CountMatches(ordered=((RICH,),)))
    with pytest.raises(RunError, match="does not allow the column 'income'"):
        learn(link, label="income")
    link = Link(sites)
    with pytest.raises(RunError, match="does not allow the column 'income'"):
        agreed(Link(sites)).total(CountCategories(columns=("income",), length=1))
    assert list(learn(link).model.vocabulary.by_name) == ["age", "ward"]
    assert b"income" not in wire(link)


@pytest.mark.parametrize(
    "query",
    [
        CountMatches(ordered=((OLD, NORTH, RICH),)),
        CountJoins.of([Join(0, "and", (((OLD, NORTH),), ((RICH,),)))]),
        CountBins(order=(0, 1), regions=(Regions(Block(0, 2), (), ((OLD, NORTH),)),)),
        CountCells(order=(0, 1), tables=(Layout(Block(0, 2), (((OLD, NORTH, RICH),),)),)),
    ],
)
@pytest.mark.parametrize("secure", [False, True])
def test_a_clause_beyond_the_policy_is_refused(sites, query, secure):
    federation = agreed(Link(sites), secure_sums=secure)
    set_policy(sites, "max-rule-length = 3")
    assert federation.total(query)[0].any()
    set_policy(sites, "max-rule-length = 2")
    with pytest.raises(RunError, match=r"allows 2 condition\(s\) in a rule, not 3"):
        federation.total(query)


def test_meld_counts_clauses_at_most_one_condition_longer_than_its_rules(sites):
    set_policy(sites, "max-rule-length = 3")
    record = learn(Link(sites), meld={"steps": 8, "max_rule_length": 2})
    assert not [warning for warning in record.history.warnings if "policy" in warning]


@pytest.mark.parametrize(("kind", "least"), [("tree", 10), ("net", 40)])
def test_no_clause_or_leaf_rests_on_fewer_rows_than_the_policy_says(sites, kind, least):
    federation = agreed(Link(sites))
    start = make_learner(federation.config.settings).initial_weights(federation.config)
    query = GrowTree() if kind == "tree" else Train(arrays=start, round=1, check_accuracy=False)

    def smallest(min_rows):
        set_policy(sites, f"min-rows = {min_rows}")
        answers = federation.ask(query).items()
        return min(rows_behind(c, own_rows(sites[s])) for s, a in answers for c in a.clauses())

    assert smallest(1) < least <= smallest(least)


def test_a_rare_category_or_class_is_not_named_even_when_asked_for(sites, tmp_path):
    extra = ["50,attic,20,no"] * 5 + ["50,cellar,20,maybe"] * 4
    write_table(tmp_path / "ash.csv", 0, extra=extra)
    federation = GridFederation(
        Link(sites), load_settings(label="ill", test_fraction=0, min_count=1), 4
    )
    names = federation.ask(NameCategories(buckets={"ward": tuple(range(8192))}))["ash"].names
    assert names == {"ward": ("attic", "east", "north", "south", "west")}
    assert federation.ask(Describe())["ash"].table.classes == ("no", "yes")
    assert rows_counted(agreed(Link(sites))) == 485


def test_the_budget_survives_a_restart_and_a_torn_line(sites):
    used = AuditLog(Path(sites["ash"]["folder"])).queries_answered
    federation = agreed(Link(sites), quorum=4)
    set_policy(sites, f"max-questions = {used() + 1}", ["ash"])
    with Path(sites["ash"]["folder"], "sent.jsonl").open("a") as audit_log:
        audit_log.write('{"format_version": 1, "ti')
    with pytest.raises(RunError, match=r"ash: its budget of . questions is used up"):
        federation.total(CountMatches(), CountMatches())
    assert rows_counted(federation) == 480
    Path(sites["ash"]["folder"]).rename(moved := Path(sites["ash"]["folder"] + "-moved"))
    sites["ash"]["folder"] = str(moved)  # so that nothing in this process remembers the count
    with pytest.raises(RunError, match="budget"):
        agreed(Link(sites), quorum=4)


def test_a_site_that_requires_secure_sums_sends_nothing_in_the_open(sites):
    set_policy(sites, "require-secure-sums = true")
    link = Link(sites)
    with pytest.raises(RunError, match="only in secure sums"):
        learn(link, network={"secure_sums": False})
    assert not any(reply.content.array_records for reply in link.replies)
    federation = agreed(Link(sites), secure_sums=True, quorum=4)
    with pytest.raises(RunError, match="ash: its policy allows no sum to which it alone"):
        federation.total(CountMatches(without=NAMES[1:]))


def test_weights_are_mixed_where_one_site_that_requires_secure_sums_would_stand_alone(
    sites, caplog
):
    start = make_learner(load_settings()).initial_weights(agreed(Link(sites)).config)
    train = Train(arrays=start, round=1)
    own = {site: update.arrays for site, update in agreed(Link(sites)).ask(train).items()}
    set_policy(sites, "require-secure-sums = true", ["ash"])
    mixed = agreed(Link(sites), secure_sums=True).average(
        train, {}, {"ash": 2, "birch": 0, "cedar": 0}
    )
    for name in start:
        others = sum(own[site][name] for site in ("birch", "cedar"))
        np.testing.assert_allclose(mixed[name], (3 * own["ash"][name] + others) / 5, atol=1e-6)
    assert "ash would have been alone" in caplog.text


def test_a_site_may_keep_its_own_evidence_back(sites):
    set_policy(sites, "site-evidence = false", ["birch"])
    record = learn(Link(sites), network={"secure_sums": True})
    assert list(record.model.rules[0].evidence.sites) == ["ash", "cedar", "elm"]
    assert record.metrics.test.rows == 92


def test_a_policy_that_cannot_be_read_lets_nothing_out(sites):
    set_policy(sites, "min-row = 50", ["ash"])
    with pytest.raises(InputError, match="At ash"):
        learn(Link(sites))


@pytest.mark.parametrize(
    "row",
    [
        f"50,{MARKER},20,no",
        f"{MARKER},north,20,no",
        f"50,north,20,{MARKER}",
        f"50,north,{MARKER},20,no,no",
        f'50,"{MARKER}',
    ],
)
@pytest.mark.parametrize("malformed", ["warn", "error"])
def test_a_marker_in_a_cell_or_a_malformed_row_stays_at_the_site(sites, tmp_path, row, malformed):
    for seed, name in enumerate(NAMES):  # at every site, so that the server asks for its name
        write_table(tmp_path / f"{name}.csv", seed, extra=[row])
    link, error = Link(sites), ""
    try:
        learn(link, strategy="ddt", test_fraction=0, reading={"malformed": malformed})
    except InputError as failure:
        error = str(failure)
    assert error or b"north" in wire(link)
    assert MARKER.lower().encode() not in wire(link) + error.lower().encode()


def test_the_operator_sees_the_error_that_the_server_does_not(sites, tmp_path):
    write_table(tmp_path / "ash.csv", 0, extra=[f"{MARKER},north,20,no"])
    with pytest.raises(InputError, match=r"At ash: .* `rulemeld site log`"):
        learn(Link(sites), columns={"age": {"type": "number"}})
    assert MARKER in (tmp_path / "ash/sent.jsonl").read_text()


def test_the_server_cannot_have_a_row_read_as_the_header(sites):
    settings = load_settings(reading={"skip_lines": 7, "header": True}, label="ill")
    table = GridFederation(Link(sites), settings, 4).ask(Describe())["ash"].table
    assert [name for name, _ in table.columns] == ["age", "ward", "income"]


def test_the_ledger_holds_every_reply_and_its_numbers(sites, tmp_path):
    link = Link(sites)
    total = agreed(link, secure_sums=True).total(CountMatches())[0]
    kept = 0
    for name in NAMES:
        entries = [json.loads(x) for x in (tmp_path / name / "sent.jsonl").read_text().splitlines()]
        assert len(entries) == link.trips
        kept += np.load(tmp_path / name / entries[-1]["items"][0]["arrays"])["counts"].astype(int)
    assert kept.tolist() == total.tolist()


def test_no_question_gets_past_the_policy_inside_a_sum_of_weights(sites):
    federation = agreed(Link(sites))
    smuggled = {"ordered": [[OLD, NORTH, RICH]]}
    wrapped = SumWeights.model_construct(training=smuggled, aggregation_weights={"ash": 1})
    with pytest.raises(RunError, match="SumWeights is wrong at 'training"), pytest.warns():
        federation.total(wrapped)


def test_a_site_that_leaves_does_not_expose_the_only_other_contributor(sites, caplog):
    set_policy(sites, "require-secure-sums = true")
    link = Link(sites)
    federation = agreed(link, secure_sums=True, wait=0, quorum=3)
    start = make_learner(federation.config.settings).initial_weights(federation.config)
    link.away.add("elm")
    kept = federation.average(Train(arrays=start, round=1), {}, {"ash": 3, "elm": 1})
    np.testing.assert_allclose(kept["weight"], start["weight"], atol=1e-6)
    assert "left the model as it was" in caplog.text


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"label": "ward"}, "label"),
        ({"drop": []}, "drop"),
        ({"columns": {"age": {"missing": [MARKER]}}}, "columns"),
        ({"reading": {"missing": [MARKER]}}, "reading"),
        ({"backbone": "resnet18@/some/file"}, "backbone"),
    ],
)
def test_a_run_must_read_the_data_as_the_invitation_says(sites, tmp_path, change, key):
    (tmp_path / "invitation.toml").write_text('[settings]\nlabel = "ill"\ndrop = ["income"]')
    (tmp_path / "seen.toml").write_text('names = ["age", "ward", "yes", "no"]')
    for config in sites.values():
        config["invitation"] = str(tmp_path / "invitation.toml")

    def describe(**settings):
        resolved = load_settings(**{"label": "ill", "drop": ["income"]} | settings)
        return GridFederation(Link(sites), resolved, 4).ask(Describe())

    assert len(describe(drop=["age", "income"], seed=3)) == 4
    with pytest.raises(RunError, match=f"'{key}' is not that of its invitation"):
        describe(**change)


def test_a_spent_budget_costs_the_other_sites_one_attempt(sites):
    federation = agreed(Link(sites), secure_sums=True, quorum=3)
    set_policy(sites, "max-questions = 0", ["elm"])
    used = AuditLog(Path(sites["ash"]["folder"])).queries_answered
    before = used()
    assert rows_counted(federation) == 360
    assert used() == before + 2


def test_the_last_question_of_a_budget_can_be_a_secure_sum(sites):
    federation = agreed(Link(sites), secure_sums=True)
    used = AuditLog(Path(sites["ash"]["folder"])).queries_answered()
    set_policy(sites, f"max-questions = {used + 1}")
    assert rows_counted(federation) == 480
