"""A site's side of secure sums: its mask key, and the sums that it takes part in.

Two totals over sets of sites that differ in one give that site's counts, however the queries are
worded. So a site does not compare queries: it sums only with its whole roster, unless its
invitation names a smaller quorum. It relies on the others to do the same in its absence, which is
why each signs its terms, and why they must all be equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import ConfigRecord, Context
from numpy.typing import NDArray

from rulemeld.clients.datasets import site_folder
from rulemeld.clients.limits import Refusal
from rulemeld.clients.terms import Terms
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol import secure_sums
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.roster import ROSTER, ROSTER_KEY, Roster, read_private_key, sign
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.secure_sums import Cohort, MaskKey
from rulemeld.storage import write_atomically

# The secret and the number of its last sum. They share a record, so they are lost only together.
_STATE = "rulemeld.masks"


class StaleKey(Exception):
    """The site no longer has the key that a sum names, or has used it for that number already."""


@dataclass(frozen=True)
class _Partners:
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

    def __init__(self, context: Context, name: str, terms: Terms) -> None:
        self._context = context
        self._name = name
        self._terms = terms

    def new_key(self) -> MaskKey:
        """Replace the site's mask key, and return the public half."""
        secret = X25519PrivateKey.generate()
        key = MaskKey(site=self._name, public=secure_sums.public_half(secret))
        if partners := self._partners():
            key = key.model_copy(
                update={"roster": partners.roster.fingerprint, "quorum": partners.quorum}
            )
            signature = sign(key.statement(self._context.run_id), read_private_key(self._key_file))
            key = key.model_copy(update={"signature": signature.hex()})
        self._context.state[_STATE] = ConfigRecord({"secret": secret.private_bytes_raw(), "sum": 0})
        return key

    def check(
        self, cohort: Cohort, queries: Sequence[SumQuery], vocabulary: Vocabulary | None
    ) -> None:
        """Refuse a sum, before anything is counted for it."""
        self._secret_for(cohort)
        if partners := self._partners():
            partners.check(cohort, self._context.run_id)
        features = [q.within.feature for q in queries if isinstance(q, CountMatches) and q.within]
        features += vocabulary.features if vocabulary else ()
        leaves_out = any(q.without for q in queries) or any(f.blanked_at for f in features)
        if leaves_out and not self._terms.may_set_aside:
            raise Refusal("its invitation lets no sum leave a site out")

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

    def _partners(self) -> _Partners | None:
        if "key" not in self._context.node_config:
            return None
        roster = self._roster()
        return _Partners(roster, self._terms.quorum(len(roster.keys)))

    def _roster(self) -> Roster:
        """The first roster that a run brings is kept. Only the operator can take a site off it."""
        folder = site_folder(self._context)
        file = folder / ROSTER if folder else None
        kept = Roster.read(file) if file else None
        try:
            offered = Roster.parse(str(self._context.run_config.get(ROSTER_KEY, "")))
        except ValueError as error:
            raise Refusal(f"it cannot read the run's roster: {error}") from None
        # More sites only add masks to a site's own, as long as every one of them must take part.
        has_grown = kept and set(kept.text.splitlines()) < set(offered.text.splitlines())
        if has_grown and not self._terms.has_quorum:
            if self._terms.may_set_aside:  # then the smaller one may go on serving for reviews
                return offered
            kept = None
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
