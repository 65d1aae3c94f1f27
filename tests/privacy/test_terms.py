"""What a real site refuses, whatever the server asks, and what its operator is told."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rulemeld
from rulemeld.clients.audit_log import AuditLog
from rulemeld.clients.ledger import Ledger
from rulemeld.data.declared import declared_vocabulary
from rulemeld.errors import InputError, RunError
from rulemeld.learners import make_learner
from rulemeld.logic.accounting import epsilon_of, rho_of
from rulemeld.protocol.columns import Describe
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.scoring import CountMatches
from rulemeld.server.federation import GridFederation
from rulemeld.server.strategy import run_strategy
from rulemeld.settings.loading import load_settings
from rulemeld.strategies import find_strategy
from tests.command_line import command
from tests.deployment.sites import CODEBOOK, NAMES, Folders, Killed, Link, kill, learn, write_table

BOUNDED = {"epsilon": 4, "columns": CODEBOOK}
SECURE = {"secure_sums": True}


@pytest.fixture
def bounded(tmp_path):
    return Folders(tmp_path, allow_exact=False, **BOUNDED)


def run_at(link, **changes):
    settings = load_settings(**{"label": "ill", "sites": 4, "report": False} | BOUNDED | changes)
    return run_strategy(link, settings, find_strategy("meld"), make_learner(settings))


def asking(link, **changes):
    """A server that asks what it likes."""
    settings = load_settings(**{"label": "ill"} | BOUNDED | changes)
    bare = GridFederation(link, settings, len(link.nodes))
    return bare.under(bare.config.model_copy(update={"vocabulary": declared_vocabulary(settings)}))


def noisy(**changes):
    usual = {
        "tables": ((),) * 50,
        "classes": 2,
        "part": "train",
        "rho": 0.1,
        "sharers": 3,
        "account": "",
    }
    return CountNoisily(**usual | changes)


def spent(folders, name="ash"):
    return epsilon_of(Ledger(folders.sites[name].folder).spent)


def test_a_study_spends_its_budget_once_and_a_restart_hands_nothing_back(bounded):
    out = bounded.root / "run"
    with pytest.raises(Killed):
        run_at(bounded.link({5: kill}), out=out)
    assert 2 < spent(bounded) < 4
    record = run_at(bounded.link(), out=out, resume=True)
    assert record.metrics.test.accuracy > 0.7 and record.metrics.exchanges <= 8
    assert (record.metrics.privacy.honest_sites, spent(bounded)) == (3, pytest.approx(4))
    assert run_at(bounded.link()).model == record.model  # the same answers, for nothing
    with pytest.raises(
        RunError, match=r"ash: its budget, an epsilon of 4 over all runs, leaves 0\.00"
    ):
        run_at(bounded.link(), seed=1)
    with pytest.raises(RunError, match="its budget"):
        rulemeld.load(out).review(["ban rule 1"], grid=bounded.link())
    for site in bounded.sites.values():
        site.policy_file.write_text("max-epsilon = 6")
    reviewed = rulemeld.load(out).review(["ban rule 1"], grid=bounded.link())
    assert len(reviewed.rules) == len(record.model.rules)
    assert spent(bounded) == pytest.approx(epsilon_of(2 * rho_of(4)))

    entries = list(AuditLog(bounded.sites["ash"].folder).entries())
    assert {item.question for entry in entries for item in entry.items} == {
        "CountNoisily",
        "message",
    }
    told = command("site", "log", bounded.sites["ash"].folder).out
    for words in (
        "Outcome: ill, by meld",
        "Terms: epsilon 4, with secure sums",
        "masked, noise ±",
        "Rows for each combination of conditions, by class (test rows): ",
        "a budget of epsilon 6 over all runs: 5.91 is spent, which leaves 0.81",
    ):
        assert words in told


def test_noise_is_fresh_for_each_site_and_question_and_the_same_when_asked_again(bounded):
    federation = asking(bounded.link())
    (first,), (other,) = federation.total(noisy()), federation.total(noisy(rho=0.11))
    assert np.array_equal(first, asking(bounded.link()).total(noisy())[0])
    assert spent(bounded) == pytest.approx(epsilon_of(0.21))
    for query, total in ((noisy(), first), (noisy(rho=0.11), other)):
        found = (total / query.noise.unit).reshape(50, 2).std(axis=0).mean()
        assert found == pytest.approx((50 / (2 * query.rho) * 4 / 3) ** 0.5, rel=0.4)
    write_table(bounded.sites["ash"].data, 99)
    with pytest.raises(RunError, match="ash: its data has changed"):
        asking(bounded.link()).total(noisy())


@pytest.mark.parametrize(
    ("query", "changes", "refusal"),
    [
        (noisy(), {"epsilon": 5}, "'epsilon' is not that of its invitation"),
        (CountMatches(), {"epsilon": None}, "'epsilon' is not that of its invitation"),
        (CountMatches(), {}, "answers nothing else"),
        (noisy(rho=0.4), {}, "more than its epsilon of 4 allows"),
        (noisy(sharers=4), {}, "among at most 3 honest-sites"),
        (noisy(sharers=1), {"network": {"secure_sums": False}}, "promises secure sums"),
        (noisy(part="all"), {"network": {"secure_sums": False}}, "among at most 1 honest-sites"),
        (noisy(), {"columns": CODEBOOK | {"name": {"type": "number"}}}, "'columns' is not that"),
    ],
)
def test_no_setting_of_the_server_loosens_the_bound(bounded, query, changes, refusal):
    with pytest.raises(RunError, match=refusal):
        asking(bounded.link(), **changes).total(query)
    assert spent(bounded) == 0


def test_a_bounded_site_does_not_describe_itself_nor_show_a_breach(bounded):
    with pytest.raises(RunError, match="answers nothing else"):
        asking(bounded.link()).ask(Describe())
    write_table(bounded.sites["ash"].data, 0, extra=["999,attic,20,perhaps"])
    assert len(asking(bounded.link()).total(noisy())[0]) == 100
    assert "'attic'" in command("site", "check", bounded.sites["ash"].folder, code=2).err


def test_sites_with_other_policies_agree_on_what_is_a_repeat(bounded):
    bounded.sites["ash"].policy_file.write_text("min-rows = 20\nmax-epsilon = 9")
    for name in NAMES[1:]:
        bounded.sites[name].policy_file.write_text("max-epsilon = 9")
    for least in (5, 6):
        asking(bounded.link(), min_count=least).total(noisy())
    assert spent(bounded) == spent(bounded, "elm") == pytest.approx(epsilon_of(0.2))


def test_a_format_is_never_guessed_from_the_rows(bounded):
    site = bounded.sites["ash"]
    site.data.write_text(
        "age;ward;income;ill\n" + "50;north;1.101;yes\n51;east;950;no\n52;west;2,5;no\n" * 20
    )
    assert "'income'" in command("site", "check", site.folder, code=2).err


def test_a_new_site_validates_within_its_own_budget(bounded):
    out = bounded.root / "run"
    run_at(bounded.link(), out=out)
    bounded.sites["oak"] = bounded.new_site("oak")
    run = rulemeld.load(out)
    (found,) = run.validate(grid=Link({"oak": bounded.sites["oak"].node_config}), sites=1).metrics[
        "validations"
    ]
    assert found["metrics"]["accuracy"] == pytest.approx(
        run.evaluate(bounded.sites["oak"].data)["accuracy"], abs=0.2
    )
    assert spent(bounded, "oak") == pytest.approx(4)


def test_exact_counts_need_consent_and_both_ends_name_the_ways_on(tmp_path):
    folders = Folders(tmp_path, allow_exact=False)
    ways = "allow-exact = true.* or the lead bounds the study with an `epsilon`"
    with pytest.raises(RunError, match=ways):
        learn(folders.link(), network=SECURE)
    checked = command("site", "check", folders.sites["ash"].folder)
    assert "allow-exact = true" in checked.err and "with an `epsilon`" in checked.err
    stock = {"ash": {"data": str(folders.sites["ash"].data)}}
    with pytest.raises(RunError, match=ways):
        learn(Link(stock))
    stock["ash"]["allow-exact"] = True
    assert learn(Link(stock)).metrics.sites == 1
    with pytest.raises(RunError, match="must name the label"):
        learn(Link(stock), label=None)


def test_the_invitation_binds_secure_sums_and_figures_by_site(tmp_path):
    folders = Folders(tmp_path, site_evidence=False)
    with pytest.raises(RunError, match="promises secure sums"):
        learn(folders.link(), site_evidence=False)
    with pytest.raises(RunError, match="'site-evidence' is not that of its invitation"):
        learn(folders.link(), network=SECURE)
    record = learn(link := folders.link(), network=SECURE, site_evidence=False)
    assert not record.metrics.site_tests and not record.model.rules[0].evidence.sites
    federation = GridFederation(link, load_settings(label="ill", site_evidence=False), 4)
    federation = federation.under(
        federation.config.model_copy(update={"vocabulary": record.model.vocabulary})
    )
    with pytest.raises(RunError, match="lets no sum leave a site out"):
        federation.without(["elm"]).total(CountMatches())
    vocabulary = record.model.vocabulary
    blanked = tuple(replace(own, blanked_at=NAMES[1:]) for own in vocabulary.features)
    config = federation.config.model_copy(
        update={"vocabulary": replace(vocabulary, features=blanked)}
    )
    with pytest.raises(RunError, match="lets no sum leave a site out"):
        federation.under(config).total(CountMatches())
    told = command("site", "check", folders.sites["ash"].folder).out
    assert "no figures of this site alone" in told and "set a site aside" not in told


def test_a_name_leaves_only_once_the_operator_has_seen_it(tmp_path):
    folders = Folders(tmp_path)
    site = folders.sites[NAMES[0]]
    site.data.write_text(site.data.read_text().replace("income", "Mrs Marker", 1))
    with pytest.raises(RunError, match="must run `rulemeld site check`"):
        learn(link := folders.link(), network=SECURE)
    assert "Marker" not in str([reply.content for reply in link.replies])
    assert "Mrs Marker (number)" in command("site", "check", site.folder).out
    assert learn(folders.link(), network=SECURE).metrics.sites == 4


def test_a_bounded_study_needs_a_codebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create = "study", "create", "study", "--address", "a:1", "--epsilon", 2
    assert "the codebook must name the label" in command(*create, "--label", "ill", code=2).err
    Path("book.toml").write_text(command("codebook", write_table(Path("ash.csv"), 0)).out)
    command(*create, "--codebook", "book.toml")
    command("site", "create", "ash", "--invitation", "study/invitation.toml", "--data", "ash.csv")
    told = command("site", "check", "ash").out
    assert (
        "an epsilon of at most 2 a run" in told
        and "whatever the others do, it is at most 3.7" in told
    )
    with pytest.raises(InputError, match="must give 'age' its type"):
        declared_vocabulary(
            load_settings(label="ill", columns=CODEBOOK | {"age": {"unit": "years"}})
        )
