from pathlib import Path

import pytest

from rulemeld.clients.audit_log import AuditLog
from rulemeld.errors import InputError, RunError
from rulemeld.protocol import codec
from rulemeld.protocol.scoring import CountMatches
from tests.deployment.sites import (
    NAMES,
    Link,
    agreed,
    learn,
    rows_counted,
    same_result,
    write_policy,
)

LR_XFL = {"strategy": "lr-xfl", "rounds": 3}


def network(secure, **more):
    return {"secure_sums": secure, "wait": 0, **more}


@pytest.mark.parametrize("strategy", ["meld", "lr-xfl", "fedavg-logic", "ddt"])
def test_secure_sums_change_no_bit_of_the_result(sites, strategy):
    rounds = {"rounds": 2} if strategy != "meld" else {}
    plain, secure = (
        learn(Link(sites), strategy=strategy, network=network(on), **rounds) for on in (False, True)
    )
    assert plain.model.rules
    assert same_result(plain, secure)
    assert secure.metrics.exchanges == plain.metrics.exchanges + rounds.get("rounds", 0) * (
        strategy != "ddt"  # the others sum each round's weights apart from its rules
    )


@pytest.mark.parametrize("secure", [False, True])
def test_a_site_that_restarts_is_asked_again(sites, secure):
    link = Link(sites)
    federation = agreed(link, secure_sums=secure)
    link.doomed.add("birch")
    assert rows_counted(federation) == 480


@pytest.mark.parametrize("secure", [False, True])
def test_the_others_go_on_without_a_site_and_it_joins_in_again(sites, secure, caplog):
    link = Link(sites)
    federation = agreed(link, **network(secure, quorum=3))
    link.events[link.trips + 1] = lambda link: link.away.add("cedar")
    assert [rows_counted(federation), rows_counted(federation)] == [360, 360]
    link.away.clear()
    assert rows_counted(federation) == 480
    assert "Going on without cedar: it is not connected." in caplog.text


@pytest.mark.parametrize(("secure", "loss"), [(True, "message"), (True, "reply"), (False, "reply")])
def test_what_is_lost_is_asked_again_and_charged_once(sites, secure, loss):
    link = Link(sites)
    federation = agreed(link, secure_sums=secure, timeout=8)
    logs = [AuditLog(Path(site["folder"])) for site in sites.values()]
    budget = logs[1].queries_answered() + 1
    write_policy(logs[1].path.parent, f"max-questions = {budget}")
    link.lost["birch"], before = loss, federation.exchanges
    assert rows_counted(federation) == 480
    assert federation.exchanges == before + 1  # under the same masks
    assert [own.queries_answered() for own in logs] == [budget] * 4
    assert bool(list(logs[1].entries())[-1].items) == (loss == "message")


def test_a_client_that_hangs_is_given_up_at_the_timeout(sites, caplog):
    link = Link(sites)
    federation = agreed(link, timeout=2, quorum=3)
    link.silent.add("ash")
    assert rows_counted(federation) == 360
    assert "Going on without ash: it did not answer in time (2 s)." in caplog.text


@pytest.mark.parametrize("secure", [False, True])
def test_what_is_compared_comes_from_the_same_sites(sites, secure):
    link = Link(sites)
    federation = agreed(link, **network(secure, quorum=3))
    faults = iter([lambda: link.away.add("cedar"), link.away.clear])

    def compare():
        first = rows_counted(federation)
        next(faults)()  # it leaves during the first try, and is back during the second
        return first, rows_counted(federation)

    assert federation.with_fixed_cohort(compare) == (360, 360)
    assert federation.with_fixed_cohort(lambda: rows_counted(federation)) == 480


def test_a_round_that_loses_a_site_is_played_again_without_it(sites):
    whole = Link(sites)
    record = learn(whole, **LR_XFL, network=network(False))
    trains = [n for n, r in enumerate(whole.replies[::4], 1) if r.metadata.message_type == "train"]
    events = {
        trains[1] + 1: lambda link: link.away.add("elm"),
        trains[1] + 2: lambda link: link.away.clear(),
    }
    broken = learn(Link(sites, events), **LR_XFL, network=network(False, quorum=3))
    assert [tuple(r.weights) for r in record.history.rounds] == [NAMES] * 3
    assert [tuple(r.weights) for r in broken.history.rounds] == [NAMES, NAMES[:3], NAMES]


def test_a_site_that_restarts_before_its_weights_are_summed_trains_them_again(sites):
    whole, given = Link(sites), {"strategy": "lr-xfl", "rounds": 1, "network": network(True)}
    record = learn(whole, **given)
    first = next(n for n, r in enumerate(whole.replies[::4], 1) if "answer" in r.content)
    forgetful = Link(sites, {first + 1: lambda link: [*map(link.restart, NAMES)]})
    assert same_result(learn(forgetful, **given), record)


@pytest.mark.parametrize("secure", [False, True])
def test_a_site_that_misses_the_start_joins_the_search(sites, secure):
    link = Link(sites, {5: lambda link: link.away.clear()})
    link.away.add("ash")
    record = learn(link, network=network(secure, quorum=3))
    assert record.metrics.test.rows + sum(record.history.site_rows[name] for name in NAMES) == 480
    assert record.metrics.test.accuracy > 0.8


def test_a_run_stops_without_a_site_unless_a_quorum_is_set(sites):
    link = Link(sites, {3: lambda link: link.away.add("elm")})
    with pytest.raises(
        RunError, match=r"3 of 4 sites.*quorum is 4\. elm: it is not conn.*set network"
    ):
        learn(link, network=network(False))


def test_no_secure_sum_is_taken_over_two_sites(sites):
    link = Link(sites, {3: lambda link: link.away.update(["ash", "elm"])})
    with pytest.raises(RunError, match="quorum is 3"):
        learn(link, network=network(True, quorum=1))
    with pytest.raises(InputError, match="at least 3 sites"):
        learn(Link({name: sites[name] for name in NAMES[:2]}), network=network(True))


def test_a_run_does_not_start_without_its_quorum(sites):
    link = Link(sites)
    link.away.update(NAMES[1:])
    with pytest.raises(RunError, match="Only 1 of 4 sites connected"):
        learn(link, network=network(False))


def test_a_version_mismatch_is_named(sites):
    class OldSite(Link):
        def pull_messages(self, message_ids):
            replies = super().pull_messages(message_ids)
            replies[1].content[codec.HEADER].update({"protocol": 0, "release": "0.0.7"})
            return replies

    with pytest.raises(InputError, match=r"At birch: its rulemeld 0.0.7 speaks protocol version 0"):
        learn(OldSite(sites))


def test_a_site_cannot_take_another_name(sites, caplog):
    sites["elm"]["name"] = "ash"
    assert list(learn(Link(sites), network={"quorum": 3}).history.site_rows) == [
        "ash",
        "birch",
        "cedar",
    ]
    assert "admitted as 'elm', but calls itself 'ash'" in caplog.text


def test_a_client_that_always_hangs_is_asked_ever_more_seldom(sites):
    link = Link(sites)
    federation = agreed(link, timeout=1, quorum=3)
    link.silent.add("ash")
    asked = ["ash" in federation.exchange([CountMatches()]).problems for _ in range(4)]
    assert asked == [True, True, False, False]
    link.silent.clear()
    assert rows_counted(federation) == 480
