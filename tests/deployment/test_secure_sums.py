"""The masks themselves, and then what real site folders let a server do with them."""

import copy
import shutil
import zipfile
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import Message

from rulemeld.clients.audit_log import AuditLog
from rulemeld.deployment import runner
from rulemeld.errors import RunError
from rulemeld.protocol import codec
from rulemeld.protocol.queries import Counted, Problem
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.secure_sums import Cohort, MaskKey, UnsafeSum, mask, public_half, unmask
from rulemeld.protocol.training import SumWeights, Train
from tests.deployment.sites import NAMES, Folders, Link, agreed, learn, rows_counted, write_table

COUNTS, WEIGHTS = CountMatches(), SumWeights(training=Train(round=1), aggregation_weights={})
SECURE = {"secure_sums": True, "wait": 0}


def parties(count):
    secrets = [X25519PrivateKey.generate() for _ in range(count)]
    keys = [MaskKey(site=str(i), public=public_half(own)) for i, own in enumerate(secrets)]
    return secrets, Cohort(number=1, keys=keys)


def secure_sum(vectors, query):
    secrets, cohort = parties(len(vectors))
    held = zip(np.array(vectors), secrets, strict=True)
    masked = [mask([(query, vector)], own, cohort, "request")[0] for vector, own in held]
    return unmask(query, np.sum(masked, axis=0, dtype=np.int64)).tolist()


@pytest.mark.parametrize("sites", [3, 4, 11])
@pytest.mark.parametrize(("query", "bits"), [(COUNTS, 31), (WEIGHTS, 63)])
def test_values_add_exactly_up_to_the_limit_and_are_refused_beyond(sites, query, bits):
    most = (2**bits - 1) // sites
    vectors = np.random.default_rng(sites).integers(-most, most, (sites, 500))
    vectors[:, :2] = most, -most
    assert secure_sum(vectors, query) == [sum(map(int, column)) for column in vectors.T]
    for beyond in (most + 1, -most - 1):
        vectors[0, 0] = beyond
        with pytest.raises(UnsafeSum, match="exceeds"):
            secure_sum(vectors, query)


@pytest.mark.parametrize("query", [COUNTS, WEIGHTS])
def test_a_mask_fills_every_bit_and_serves_one_query_of_one_sum(query):
    (own, *_), cohort = parties(4)
    zeros = [(query, np.zeros(4000, np.uint8))]
    masks = [
        *mask(zeros * 2, own, cohort, "request"),
        *mask(zeros, own, cohort, "another"),
        *mask(zeros, own, Cohort(number=2, keys=cohort.keys), "request"),
    ]
    for words in (masks[0], *(masks[0] ^ other for other in masks[1:])):
        bits = np.unpackbits(words.view(np.uint8)).reshape(len(words), -1)
        assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.06  # over seven standard errors


def test_sites_that_are_shown_different_cohorts_give_no_total():
    secrets, cohort = parties(3)
    renamed = Cohort(
        number=1, keys=[k.model_copy(update={"site": k.site * 2}) for k in cohort.keys]
    )
    shown = zip(secrets, (cohort, cohort, renamed), strict=True)
    masked = [mask([(COUNTS, np.zeros(9, int))], own, seen, "")[0] for own, seen in shown]
    assert unmask(COUNTS, np.sum(masked, axis=0, dtype=np.int64)).any()


def test_a_key_whose_secret_anyone_knows_is_refused():
    (own, *_), cohort = parties(3)
    weak = Cohort(number=1, keys=[*cohort.keys[:2], MaskKey(site="2", public="00" * 32)])
    with pytest.raises(UnsafeSum, match="gives no secret"):
        mask([(COUNTS, np.zeros(1, int))], own, weak, "")


@pytest.fixture
def folders(tmp_path):
    return Folders(tmp_path)


def keys_in(link):
    found = filter(None, (codec.read_key(reply.content) for reply in link.replies))
    return {key.site: key for key in found}


def ask_ash(link, federation, keys, number=100):
    """Send one site a sum that the test has put together. Return its numbers, or why not."""
    cohort = Cohort.model_construct(number=number, keys=tuple(keys))
    content = codec.encode_request(codec.SealedConfig.of(federation.config), [COUNTS], True, cohort)
    (reply,) = link.send_and_receive([Message(content, link.nodes["ash"], "query")])
    (answer,) = codec.read_payloads(reply.content, {"Counted": Counted, "Problem": Problem})
    return answer.reason if isinstance(answer, Problem) else answer.arrays["counts"].tolist()


def test_no_reply_holds_a_sites_own_numbers_and_its_log_does(folders):
    link = folders.link()
    learn(link, strategy="lr-xfl", rounds=1, network=SECURE)
    replies = [r for r in link.replies if r.metadata.src_node_id == link.nodes["ash"]]
    folder, compared = folders.sites["ash"].folder, set()
    for reply, entry in zip(replies, AuditLog(folder).entries(), strict=True):
        blobs = reply.content.array_records
        sent = codec.from_blob(blobs["rulemeld.arrays"]["payloads"].data) if blobs else {}
        masked = [(i, item) for i, item in enumerate(entry.items) if entry.masks(item)]
        assert (len(sent), entry.cohort) == (len(masked), NAMES if masked else ())
        for index, item in masked:
            own = np.load(folder / item.arrays)["counts"]
            assert np.count_nonzero(sent[f"{index}/counts"] == own) <= own.size // 100
            compared.add(item.question)
    assert compared >= {"CountValues", "CountMatches", "SumWeights"}


def test_a_key_that_is_not_on_the_roster_is_refused(folders):
    link = folders.link()
    federation = agreed(link, **SECURE)
    *others, elm = keys_in(link).values()
    own_making = public_half(X25519PrivateKey.generate())
    for forged, name in [
        ([elm.model_copy(update={"public": own_making})], "elm"),
        ([MaskKey(site="elm", public=own_making)], "elm"),
        ([elm, elm.model_copy(update={"site": "oak", "public": own_making})], "oak"),
    ]:
        reason = ask_ash(link, federation, [*others, *forged])
        assert reason == f"the key of {name!r} in a secure sum is not on its roster"
    assert "listed twice" in ask_ash(link, federation, [*others, others[1]])
    assert "at least 3 sites" in ask_ash(link, federation, others[:2])
    assert np.shape(ask_ash(link, federation, [*others, elm])) == (1, 2)


def test_a_site_with_another_key_under_an_admitted_name_is_refused(folders):
    twin = folders.new_site("elm", "twin")
    lines = [folders.sites[name].public_key.read_text() for name in NAMES[:3]]
    folders.sites["elm"] = twin
    with pytest.raises(RunError, match="elm: its own key is not on the roster"):
        agreed(folders.link(), **SECURE)
    assert not (twin.folder / "roster.txt").exists()
    (twin.folder / "roster.txt").write_text("".join([*lines, twin.public_key.read_text()]))
    link = Link({name: site.node_config for name, site in folders.sites.items()})
    with pytest.raises(
        RunError, match="ash: the key of 'elm' in a secure sum is not on its roster"
    ):
        agreed(link, **SECURE)


def test_a_roster_may_grow_but_shrinks_only_once_the_operator_copies_it(folders):
    folders.sites["oak"] = folders.new_site("oak")
    folders.study.admit([folders.sites["oak"].public_key])
    assert rows_counted(agreed(folders.link(), **SECURE)) == 600
    before = folders.study.roster.fingerprint
    folders.study.remove("oak")
    oak = folders.sites.pop("oak")
    both = f"fingerprint {folders.study.roster.fingerprint}, and its own {before}"
    with pytest.raises(RunError, match=both):
        agreed(folders.link(), **SECURE)
    for name in NAMES:
        shutil.copy(folders.study.roster_file, folders.sites[name].folder)
    assert rows_counted(agreed(folders.link(), **SECURE)) == 480
    folders.sites["oak"] = oak
    folders.study.admit([oak.public_key])
    assert rows_counted(agreed(folders.link(), **SECURE)) == 600


def test_sites_that_hold_different_rosters_do_not_sum(folders):
    wider = folders.study.roster.text + folders.new_site("oak").public_key.read_text()
    for name, site in folders.sites.items():
        (site.folder / "roster.txt").write_text(
            wider if name == "elm" else folders.study.roster.text
        )
    with pytest.raises(RunError, match="ash: 'elm' holds another roster"):
        agreed(Link({name: site.node_config for name, site in folders.sites.items()}), **SECURE)


def test_no_mask_covers_two_answers_across_restarts_too(folders):
    link = folders.link()
    federation = agreed(link, **SECURE)
    keys = keys_in(link).values()
    first = ask_ash(link, federation, keys, number=100)
    for spent in (100, 99):
        assert "mask key" in ask_ash(link, federation, keys, spent)
    second = ask_ash(link, federation, keys, number=101)
    assert np.shape(first) == np.shape(second) and first != second
    link.restart("ash")
    assert "mask key" in ask_ash(link, federation, keys, number=102)
    assert rows_counted(federation) == 480
    assert "mask key" in ask_ash(link, federation, keys, number=103)


def test_a_context_that_flower_hands_back_again_does_not_revive_a_mask(folders):
    with zipfile.ZipFile(bundle := BytesIO(), "w") as archive:
        archive.write(folders.study.app / "pyproject.toml", "pyproject.toml")
    link = folders.link()
    ash, simulated = link.nodes["ash"], link._app

    def behind_the_runner(message, context):
        if context.node_id != ash:
            return simulated(message, context)
        return runner._reply(message, context, bundle.getvalue())

    link._app = behind_the_runner
    federation = agreed(link, **SECURE)
    keys, stored = keys_in(link).values(), copy.deepcopy(link._contexts[ash].state)
    assert np.shape(ask_ash(link, federation, keys)) == (1, 2)
    link._contexts[ash].state = stored
    assert "mask key" in ask_ash(link, federation, keys)


def test_a_late_site_is_not_summed_without(folders):
    link = folders.link()
    federation = agreed(link, **SECURE, timeout=1)
    link.silent.add("elm")
    trips = link.trips
    with pytest.raises(RunError, match=r"elm: it did not answer in time.*need every site"):
        rows_counted(federation)
    assert link.trips == trips + 1


def test_a_site_refuses_to_be_asked_again_over_fewer_sites(folders):
    link = folders.link()
    federation = agreed(link, **SECURE)
    keys = list(keys_in(link).values())
    assert np.shape(ask_ash(link, federation, keys, number=100)) == (1, 2)
    assert "only in sums of at least 4 sites" in ask_ash(link, federation, keys[:3], number=101)


def test_a_quorum_that_the_invitation_lacks_stops_the_run_until_all_are_back(folders, tmp_path):
    out, refusal = tmp_path / "run", "the quorum is 4.* in every site's invitation"
    fewer = {"strategy": "ddt", "out": out, "network": SECURE | {"quorum": 3}}
    leaving = {3: lambda link: link.away.add("elm")}
    with pytest.raises(RunError, match=refusal):
        learn(folders.link(leaving), **fewer)
    (link := folders.link()).away.add("elm")
    with pytest.raises(RunError, match=refusal):
        learn(link, resume=True, **fewer)
    record = learn(folders.link(), resume=True, **fewer)
    assert record.metrics.test.rows + sum(record.history.site_rows.values()) == 480


@pytest.mark.parametrize(
    "invited", [{"network": {"quorum": 3}}, {"fraction_train": 0.75, "rounds": 1}]
)
def test_an_invitation_can_allow_fewer_sites_but_only_to_all_alike(tmp_path, invited):
    folders = Folders(tmp_path, **invited)
    link = folders.link()
    federation = agreed(link, **SECURE, quorum=3)
    link.away.add("elm")
    assert rows_counted(federation) == 360
    folders.study.settings_file.write_text('label = "ill"')
    folders.study.invitation.write(folders.sites["elm"].invitation_file)
    with pytest.raises(RunError, match="elm: 'ash' was invited with another quorum"):
        agreed(folders.link(), **SECURE, quorum=3)


def test_a_site_is_set_aside_only_if_the_invitation_provides_for_it(tmp_path):
    def rows_without_elm(root, **invited):
        root.mkdir()
        return rows_counted(agreed(Folders(root, **invited).link(), **SECURE).without(["elm"]))

    assert rows_without_elm(tmp_path / "default") == 360
    with pytest.raises(RunError, match=r"elm: its invitation lets no sum leave a site out"):
        rows_without_elm(tmp_path / "strict", meld={"down_weight": False})


@pytest.mark.parametrize(("down_weight", "is_kept"), [(True, True), (False, False)])
def test_a_column_is_blanked_at_one_site_only_if_that_may_be_set_aside(
    tmp_path, down_weight, is_kept
):
    folders = Folders(tmp_path, meld={"down_weight": down_weight})
    small = write_table(folders.sites["elm"].data, 0, rows=28)
    pd.read_csv(small).drop(columns="income").to_csv(small, index=False)
    record = learn(folders.link(), network=SECURE, meld={"down_weight": down_weight, "steps": 2})
    assert ("income" in record.model.vocabulary.by_name) == is_kept


def test_a_node_without_a_folder_joins_a_roster_if_it_is_given_its_key(folders):
    configs = {name: site.node_config for name, site in folders.sites.items()}
    own, run_config = configs["elm"], {"roster": folders.study.roster.text}
    configs["elm"] = {"name": "elm", "data": own["data"], "allow-exact": True}
    with pytest.raises(
        RunError, match="ash: the key of 'elm' in a secure sum is not on its roster"
    ):
        agreed(Link(configs, run_config=run_config), **SECURE)
    configs["elm"]["key"] = own["key"]
    assert rows_counted(agreed(Link(configs, run_config=run_config), **SECURE)) == 480


def test_a_site_whose_masked_counts_do_not_fit_is_named(sites):
    class Narrow(Link):
        def pull_messages(self, message_ids):
            replies = super().pull_messages(message_ids)
            if self.trips > 1 and replies:
                digest = codec.read_field(replies[0].content, "digest", str)
                asked = len(codec.read_field(replies[0].content, "kinds", list))
                replies[0].content = codec.encode_reply("ash", digest, [Counted.of([1])] * asked)
            return replies

    with pytest.raises(RunError, match="ash: its masked counts have the wrong shape or type"):
        agreed(Narrow(sites), **SECURE)
