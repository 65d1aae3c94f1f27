"""A site's side of secure sums: its mask key, and the sums that it takes part in.

Two totals over sets of sites that differ in one give that site's counts, however the queries are
worded. So a site does not compare queries: it sums only with its whole roster, unless its
invitation names a smaller quorum. It relies on the others to do the same in its absence, which is
why each signs its terms, and why they must all be equal.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import ConfigRecord, Context
from numpy.typing import NDArray

from rulemeld.clients.limits import INVITATION_VERSION, Refusal
from rulemeld.learners import LEARNERS, make_learner
from rulemeld.protocol import secure_sums
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.roster import ROSTER, ROSTER_KEY, Roster, read_private_key, sign
from rulemeld.protocol.secure_sums import MIN_SITES, Cohort, MaskKey
from rulemeld.settings.loading import read_versioned, validate
from rulemeld.settings.run import Settings
from rulemeld.storage import write_atomically

# The secret and the number of its last sum. They share a record, so they are lost only together.
_STATE = "rulemeld.masks"


class StaleKey(Exception):
    """The site no longer has the key that a sum names, or has used it for that number already."""


@dataclass(frozen=True)
class _Terms:
    """With whom a site sums, and with how few of them."""

    roster: Roster
    quorum: int

    def check(self, cohort: Cohort, run: int) -> None:
        for key in cohort.keys:
            name, known = key.site[:80], self.roster.keys.get(key.site)
            if not known or not known.has_signed(key.statement(run), bytes.fromhex(key.signature)):
                raise Refusal(f"the key of {name!r} in a secure sum is not on its roster")
            if key.roster != self.roster.fingerprint:
                raise Refusal(f"{name!r} holds another roster than it does")
            if key.quorum != self.quorum:
                raise Refusal(f"{name!r} was invited with another quorum than it was")
        if len(cohort.keys) < self.quorum:
            raise Refusal(
                f"it takes part only in sums of at least {self.quorum} sites, unless a new "
                "invitation has a lower network.quorum"
            )


class Masker:
    """For one message. A node whose config names no `key` has no roster, and trusts any cohort."""

    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._name = name
        self._invited = _invited(context.node_config)

    def new_key(self) -> MaskKey:
        """Replace the site's mask key, and return the public half."""
        secret = X25519PrivateKey.generate()
        key = MaskKey(site=self._name, public=secure_sums.public_half(secret))
        if terms := self._terms():
            key = key.model_copy(
                update={"roster": terms.roster.fingerprint, "quorum": terms.quorum}
            )
            signature = sign(key.statement(self._context.run_id), read_private_key(self._key_file))
            key = key.model_copy(update={"signature": signature.hex()})
        self._context.state[_STATE] = ConfigRecord({"secret": secret.private_bytes_raw(), "sum": 0})
        return key

    def check(self, cohort: Cohort, queries: Sequence[SumQuery]) -> None:
        """Refuse a sum, before anything is counted for it."""
        self._secret_for(cohort)
        if terms := self._terms():
            terms.check(cohort, self._context.run_id)
        if any(query.without for query in queries) and not _may_set_aside(self._invited):
            raise Refusal("its invitation has meld.down-weight off, so no sum may leave a site out")

    def mask(
        self, answers: Sequence[tuple[SumQuery, NDArray[Any]]], cohort: Cohort, request: str
    ) -> list[secure_sums.Integers]:
        """Mask the counts, and spend the cohort's number: no later answer gets the same masks."""
        secret = self._secret_for(cohort)
        self._context.state.config_records[_STATE]["sum"] = cohort.number
        return secure_sums.mask(answers, secret, cohort, f"{self._context.run_id} {request}")

    def _secret_for(self, cohort: Cohort) -> X25519PrivateKey:
        kept: Any = self._context.state.get(_STATE)
        if kept is None or cohort.number <= kept["sum"]:
            raise StaleKey
        secret = X25519PrivateKey.from_private_bytes(kept["secret"])
        own = self._name, secure_sums.public_half(secret)
        if own not in ((key.site, key.public) for key in cohort.keys):
            raise StaleKey
        return secret

    @property
    def _key_file(self) -> Path:
        return Path(str(self._context.node_config["key"]))

    def _terms(self) -> _Terms | None:
        if "key" not in self._context.node_config:
            return None
        roster = self._roster()
        return _Terms(roster, _quorum(roster, self._invited))

    def _roster(self) -> Roster:
        """The first roster that a run brings is kept. Only the operator can take a site off it."""
        file = _roster_file(self._context.node_config)
        kept = Roster.read(file) if file else None
        try:
            offered = Roster.parse(str(self._context.run_config.get(ROSTER_KEY, "")))
        except ValueError as error:
            raise Refusal(f"it cannot read the run's roster: {error}") from None
        # More sites only add masks to a site's own, as long as every one of them must take part.
        is_whole = not (self._invited.network.quorum or self._invited.fraction_train < 1)
        if kept and is_whole and set(kept.text.splitlines()) < set(offered.text.splitlines()):
            kept = None  # and the smaller one serves no more, which protects the new sites
        if kept and offered.keys and kept.text != offered.text:
            raise Refusal(
                f"the run's roster has the fingerprint {offered.fingerprint}, and its own "
                f"{kept.fingerprint}: its operator must copy the study's {ROSTER} over its own"
            )
        roster = kept or offered
        own = roster.keys.get(self._name)
        if own is None or own.key != read_private_key(self._key_file).public_key():
            raise Refusal("its own key is not on the roster")
        if file and not kept:
            write_atomically(file, roster.text)
        return roster


def describe_terms(node_config: Mapping[str, Any]) -> Iterator[str]:
    """Tell the operator of a site folder what it holds secure sums to."""
    invited = _invited(node_config)
    if roster := Roster.read(Path(node_config["folder"], ROSTER)):
        yield f"the roster is {', '.join(roster.keys)}, with the fingerprint {roster.fingerprint}"
    else:
        yield f"the roster will be that of the first run, unless you copy the study's {ROSTER} here"
    if invited.network.quorum or invited.fraction_train < 1:
        yield (
            "the invitation's network.quorum or fraction-train lets a sum go on without a site, "
            "which can show the server that site's counts"
        )
    else:
        yield "every site on the roster must take part"
    if _may_set_aside(invited):
        yield "a site with doubtful labels or columns can be set aside, which shows its counts"


def _invited(node_config: Mapping[str, Any]) -> Settings:
    """A node without an invitation holds sums to the default settings."""
    file = node_config.get("invitation")
    invitation = read_versioned(str(file), INVITATION_VERSION) if file else {}
    return validate(Settings, invitation.get("settings", {}))


def _quorum(roster: Roster, invited: Settings) -> int:
    sample = int(len(roster.keys) * invited.fraction_train + 1e-9)
    return max(invited.network.quorum or sample, MIN_SITES)


def _may_set_aside(invited: Settings) -> bool:
    """A vocabulary that follows the sites' weights leaves some out under any strategy."""
    follows_sites = invited.learner in LEARNERS and make_learner(invited).follows_sites
    return invited.meld.down_weight or follows_sites


def _roster_file(node_config: Mapping[str, Any]) -> Path | None:
    folder = node_config.get("folder")
    return Path(str(folder), ROSTER) if folder else None
