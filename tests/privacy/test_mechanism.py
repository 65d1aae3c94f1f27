"""The accountant, the samplers, each query's sensitivity, and an audit of them all together."""

from functools import partial
from itertools import product

import numpy as np
import opendp.prelude as dp
import pytest
from flwr.app import Context, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rulemeld.clients.datasets import open_own_data
from rulemeld.clients.ledger import LEDGER, Charge, Ledger
from rulemeld.clients.limits import Policy
from rulemeld.clients.noise import exact_noise, noisy_counts, seeded_noise
from rulemeld.data.declared import declared_rows, declared_vocabulary
from rulemeld.learners import make_learner
from rulemeld.learners.base import Site
from rulemeld.logic.accounting import DELTA, Noise, epsilon_of, rho_of
from rulemeld.logic.formulas import Condition
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.queries import RunConfig
from rulemeld.server.bounded import NoisySites
from rulemeld.settings.loading import load_settings
from rulemeld.simulations.engines import simulate
from tests.deployment.sites import CODEBOOK, write_table


def opendp_gaussian(scale):
    dp.enable_features("contrib")
    return dp.m.make_gaussian(
        dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float), scale
    )


@pytest.mark.parametrize("epsilon", [0.01, 0.5, 1, 2, 4, 20])
def test_the_accountant_agrees_with_opendp(epsilon):
    unit, scale = Noise.calibrated(3**0.5, rho_of(epsilon), sharers=4)
    total = opendp_gaussian(scale * 4**0.5)
    assert total.map(unit * 3**0.5) == pytest.approx(rho_of(epsilon))
    theirs = dp.c.make_zCDP_to_approxDP(total).map(unit * 3**0.5).epsilon(DELTA)
    assert epsilon * (1 - 1e-4) < theirs <= epsilon * (1 + 1e-9)
    assert epsilon_of(rho_of(epsilon)) == pytest.approx(epsilon)
    assert scale >= 4


def test_the_sites_variances_add():
    assert Noise(unit=2, scale=6).in_total(sites=16) == 12


def test_a_run_costs_the_dearer_of_its_training_and_test_rows_and_runs_add(tmp_path):
    charges = [("a", "train", 1), ("a", "train", 2), ("a", "test", 4)]  # 4
    charges += [("b", "all", 8), ("b", "train", 32), ("b", "test", 16)]  # 40
    (tmp_path / LEDGER).mkdir()
    for account, part, rho in charges:
        charge = Charge(account=account, part=part, rho=rho, data="", counts=())
        (tmp_path / LEDGER / f"{rho}.json").write_text(charge.model_dump_json())
    assert Ledger(tmp_path).spent == 44


@pytest.mark.parametrize("draw", [exact_noise, partial(seeded_noise, rng=np.random.default_rng(0))])
def test_both_samplers_draw_the_discrete_gaussian(draw):
    values = np.arange(-60, 61)
    mass = np.bincount(values.clip(-11, 11) + 11, np.exp(-(values**2) / (2 * 4.5**2)))
    found = np.bincount(draw(4.5, 10_000).clip(-11, 11) + 11)
    assert stats.chisquare(found, 10_000 * mass / mass.sum()).pvalue > 1e-7


def opened(file, **options):
    """A real site's rows, read from its file as for a run with an epsilon."""
    chosen = load_settings(label="ill", epsilon=2, columns=CODEBOOK, **options)
    config = RunConfig(settings=chosen, vocabulary=declared_vocabulary(chosen))
    node_config = {"data": str(file), "label": "ill", "reading": '{"header": true}'}
    context, learner = Context(0, 0, node_config, RecordDict(), {}), make_learner(chosen)
    return Site(open_own_data(context, config, learner, Policy()), config, learner)


ROW = st.tuples(
    st.sampled_from(["30", "30.000000000000004", "70", "700", "", "-1"]),
    st.sampled_from(["north", "North ", "south", "attic", "", "1"]),
    st.sampled_from(["10", "20", "n/a"]),
    st.sampled_from(["yes", "no", "Y", "maybe", ""]),
    st.sampled_from(["1", "2", "3", "x7", ""]),
)
CONDITION = st.one_of(
    st.builds(
        Condition,
        st.sampled_from(["age", "income"]),
        st.sampled_from([">", "<=", "!="]),
        st.sampled_from([15.0, 30.0, 100.0]),
    ),
    st.builds(
        Condition,
        st.just("ward"),
        st.sampled_from(["=", "!="]),
        st.sampled_from(["north", "attic"]),
    ),
    st.builds(Condition, st.sampled_from(["age", "ward"]), st.just("is missing")),
)


def tuples_of(items, most):
    return st.lists(items, max_size=most).map(tuple)


@settings(max_examples=120)
@given(
    rows=st.lists(ROW, min_size=1, max_size=30),
    added=st.lists(ROW, min_size=1, max_size=3),
    tables=tuples_of(tuples_of(tuples_of(tuples_of(CONDITION, 2), 3), 2), 3).filter(len),
    classes=st.integers(1, 3),
    group=st.sampled_from([None, "who"]),
    place=st.integers(0, 30),
)
def test_one_more_person_changes_one_side_within_the_sensitivity(
    tmp_path_factory, rows, added, tables, classes, group, place
):
    added = [(*row[:-1], "new") for row in added] if group else added[:1]
    query = CountNoisily(tables=tables, classes=classes, part="all", rho=1, sharers=1, account="")
    file, counts = tmp_path_factory.getbasetemp() / "neighbour.csv", []
    for table in (rows, [*rows[:place], *added, *rows[place:]]):
        file.write_text("\n".join(["age,ward,income,ill,who", *map(",".join, table)]))
        site = opened(file, group=group, test_fraction=0.5)
        parts = (declared_rows(site.table(part), site.config.agreed) for part in ("train", "test"))
        counts.append(np.array(list(map(query.count, parts))))
    changes = np.linalg.norm(counts[1] - counts[0], axis=1)
    assert changes.min() == 0
    assert (
        changes.max() == pytest.approx(query.sensitivity * (added[0][3] in ("yes", "no", "Y")))
        or group
    )
    assert changes.max() <= query.sensitivity + 1e-12


def audited_epsilon(queries, sites, trials=250):
    """The most that the best test shows, at 99% confidence, of telling two tables apart."""
    exact = [
        [q.count(declared_rows(s.table(q.part), s.config.agreed)) for q in queries] for s in sites
    ]
    scores = np.zeros((2, trials))
    for side, trial in product(range(2), range(trials)):
        for query, without, having in zip(queries, *exact, strict=True):
            asked = query.model_copy(update={"account": f"{side} {trial}"})
            found = noisy_counts(sites[side], asked, is_simulated=True) / query.noise.unit
            scores[side, trial] += (
                (found - (without + having) / 2) @ (having - without) / query.noise.in_total(1) ** 2
            )
    cuts = np.quantile(scores, np.linspace(0.1, 0.9, 9))
    alarms, hits = (scores[:, :, np.newaxis] > cuts).sum(axis=1)
    least = stats.beta.ppf(0.0005, hits, trials - hits + 1)
    most = stats.beta.ppf(0.9995, alarms + 1, trials - alarms)
    return np.nanmax(np.log((least - DELTA) / most))


def test_an_audit_stays_under_epsilon_and_fails_with_a_tenth_of_the_noise(tmp_path, monkeypatch):
    queries, ask = [], NoisySites._ask
    monkeypatch.setattr(
        NoisySites, "_ask", lambda self, *asked: queries.extend(asked) or ask(self, *asked)
    )
    file = write_table(tmp_path / "without.csv", 0, 400)
    simulate(
        {"ash": file},
        load_settings(label="ill", epsilon=2, sites=1, columns=CODEBOOK, test_fraction=0),
    )
    assert sum(query.rho for query in queries) == pytest.approx(rho_of(2))
    having = write_table(tmp_path / "having.csv", 0, 400, ["88,north,11,no"])
    sites = [opened(own, test_fraction=0) for own in (file, having)]
    assert audited_epsilon(queries, sites) < 2
    calibrated = Noise.calibrated
    monkeypatch.setattr(
        Noise, "calibrated", lambda *given: (own := calibrated(*given))._replace(unit=10 * own.unit)
    )
    assert audited_epsilon(queries, sites) > 2
