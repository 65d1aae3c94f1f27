"""Everything that leaves a site passes here.

A simulated site has no policy and keeps no audit log: its rows are the user's own.
"""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict

from rulemeld.clients import answers, limits
from rulemeld.clients.audit_log import AuditLog, RunTerms
from rulemeld.clients.datasets import site_folder
from rulemeld.clients.ledger import Ledger
from rulemeld.clients.limits import Policy, Refusal, load_policy
from rulemeld.clients.masking import Masker, StaleKey
from rulemeld.clients.noise import noisy_counts
from rulemeld.clients.terms import Terms
from rulemeld.errors import InputError, PrivateInputError, RunError
from rulemeld.learners.base import Site
from rulemeld.logic.fixed_point import fedavg_term
from rulemeld.progress import log
from rulemeld.protocol import codec
from rulemeld.protocol.columns import CompareColumns, Describe, Description
from rulemeld.protocol.figures import ScoreRules
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.queries import Counted, Payload, Problem, Query, SumQuery
from rulemeld.protocol.scoring import CrossCheck, TryRules
from rulemeld.protocol.searching import CheckLabels
from rulemeld.protocol.secure_sums import Cohort, MaskKey, UnsafeSum
from rulemeld.protocol.training import GrowTree, SumWeights, Update
from rulemeld.runtime.flower import from_bytes, to_bytes, wire_size
from rulemeld.settings.run import Settings
from rulemeld.storage import write_atomically
from rulemeld.vision.cache import cache_folder

_audit_log_in = cache(AuditLog)
_TRAINED = "rulemeld.trained"  # in the node's own state, which stays at the site
_LAST_REPLY = "rulemeld.last-reply"
_SITE_EVIDENCE = (TryRules, CrossCheck, CheckLabels, CompareColumns, ScoreRules)
_SECRET = "fingerprint.key"
_WITHHELD = "The details stay there; its operator sees them with `rulemeld site log`."


class Gate:
    """The gate for one message."""

    def __init__(self, message: Message, context: Context) -> None:
        self._message = message
        self._context = context
        self._is_real = is_real(context)
        folder = site_folder(context)
        self._audit_log = _audit_log_in(folder) if folder else None
        self._ledger = Ledger(folder) if folder and self._is_real else None
        self._is_simulated = not self._is_real and "partition-id" in context.node_config
        self._terms = Terms()
        self._run_terms: RunTerms | None = None
        self._given: list[tuple[Query | None, Payload]] = []
        self._note: str | None = None
        self._spent: float | None = None
        self._cohort: tuple[str, ...] = ()
        self.policy: Policy | None = None
        self.new_key: MaskKey | None = None

    def earlier_reply(self) -> RecordDict | None:
        """The reply that has left already, if the server is asking again. It costs nothing more."""
        kept: Any = self._context.state.get(_LAST_REPLY, {})
        is_repeat = kept.get("trip") == self._message.metadata.group_id
        return from_bytes(kept["content"]) if is_repeat else None

    def open(self) -> None:
        """Read the policy, so that a change holds at once. A spent budget lets nothing in."""
        self.policy = _read_policy(self._context) if self._is_real else None
        self._terms = Terms.read(self._context.node_config)
        self._check_budget(1)

    def admit(self, settings: Settings) -> None:
        """Hold the run to the invitation and to the operator's consent, before any data is read."""
        self._run_terms = RunTerms.of(settings, self._is_secure)
        if self.policy:
            self._terms.check_run(settings, self.policy)

    @property
    def requires_secure_sums(self) -> bool:
        """Whether the policy lets counts and weights leave only in a secure sum."""
        return self.policy is not None and self.policy.require_secure_sums

    def answer(self, site: Site, queries: Sequence[Query]) -> list[Payload]:
        """Answer one request. What the policy refuses in the open gets a Problem in its place."""
        self._check_budget(len(queries))
        request, settings = self._message.content, site.config.settings
        if any(isinstance(query, CountNoisily) != bool(settings.epsilon) for query in queries):
            raise Refusal("it adds noise in a run with an epsilon, and answers nothing else there")
        if (cohort := codec.read_cohort(request)) is not None:
            return self._answer_masked(site, queries, cohort)
        # A run starts with `Describe`. Later, an empty request asks for a key alone.
        wants_key = not queries or any(isinstance(query, Describe) for query in queries)
        if wants_key and self._is_secure:
            self.new_key = Masker(self._context, site.data.name, self._terms).new_key()
        self._given = [(query, self._in_the_open(site, query)) for query in queries]
        return [answer for _, answer in self._given]

    def problem(self, error: Exception) -> Problem:
        """Put one Problem in place of the whole reply."""
        problem = self._explain(error)
        self._given = [(None, problem)]
        return problem

    def release(self, content: RecordDict) -> Message:
        """Record the reply, and only then let it go."""
        if self._audit_log is not None:
            self._audit_log.record(
                self._given,
                run=str(self._context.run_id),
                step="masked" if self._cohort else None,
                cohort=self._cohort,
                bytes_in=wire_size(self._message.content),
                bytes_out=wire_size(content),
                note=self._note,
                terms=self._run_terms,
                spent=self._spent,
            )
        if (trip := self._message.metadata.group_id).startswith(codec.TRIP):
            kept: Any = {"trip": trip, "content": to_bytes(content)}
            self._context.state[_LAST_REPLY] = ConfigRecord(kept)
        return Message(content, reply_to=self._message)

    def _answer_masked(self, site: Site, queries: Sequence[Query], cohort: Cohort) -> list[Payload]:
        """A secure sum takes all of its sum queries or none. The others are answered beside it."""
        masker = Masker(self._context, site.data.name, self._terms)
        summed = {i: query for i, query in enumerate(queries) if isinstance(query, SumQuery)}
        masker.check(cohort, list(summed.values()), site.config.vocabulary)
        for query in summed.values():
            if self.requires_secure_sums and _contributors(query, cohort) == {site.data.name}:
                raise Refusal("its policy allows no sum to which it alone contributes")
        given = [
            self._within_limits(site, query) if i in summed else self._in_the_open(site, query)
            for i, query in enumerate(queries)
        ]
        counts = [(query, given[i].arrays["counts"]) for i, query in summed.items()]
        masked = masker.mask(counts, cohort, codec.fingerprint(self._message.content))
        self._given = list(zip(queries, given, strict=True))
        self._cohort = cohort.sites
        for i, words in zip(summed, masked, strict=True):
            given[i] = Counted(arrays={"counts": words})
        return given

    def _in_the_open(self, site: Site, query: Query) -> Payload:
        try:
            if isinstance(query, SumQuery):  # before any noise is paid for
                self._check_unmasked(query)
            given = self._within_limits(site, query)
            if isinstance(given, Update) and self._is_secure:  # its weights wait here for their sum
                kept: Any = {"for": self._key_of(query), "weights": codec.to_blob(given.arrays)}
                self._context.state[_TRAINED] = ConfigRecord(kept)
                given = given.model_copy(update={"arrays": {}})
            if given.arrays:
                self._check_unmasked(query)
        except Refusal as refusal:
            return self._explain(refusal)
        return given

    def _check_unmasked(self, query: Query) -> None:
        if self.requires_secure_sums:
            raise Refusal("its policy sends counts and weights only in secure sums")
        # Under an epsilon these are its own figures, by which a lone site validates rules.
        is_own = isinstance(query, CountNoisily) and query.part == "all" and self._gives_evidence
        if self._terms.sums_securely and not is_own:
            raise Refusal(
                "its invitation promises secure sums, which take three sites. To go without them, "
                "it needs a new one with network.secure-sums = false"
            )

    @property
    def _is_secure(self) -> bool:
        """Whether the server says that the run sums securely."""
        return codec.read_field(self._message.content, "secure", bool)

    @property
    def _gives_evidence(self) -> bool:
        is_wanted = self._run_terms is None or self._run_terms.site_evidence
        return is_wanted and (self.policy is None or self.policy.site_evidence)

    def _within_limits(self, site: Site, query: Query) -> Payload:
        if isinstance(query, _SITE_EVIDENCE) and not self._gives_evidence:
            raise Refusal(
                "its policy or the run's site-evidence lets it give no evidence of its own"
            )
        if self.policy is None:
            return self._respond(site, query)
        policy = self.policy.model_copy(update={"site_evidence": self._gives_evidence})
        if isinstance(query, GrowTree):
            query = query.model_copy(update={"min_leaf": policy.min_rows})
        limits.check_query(query, site, policy)
        answer = limits.trim(self._respond(site, query), site, policy)
        if isinstance(answer, Description):
            self._terms.check_names(answer, site.config.settings)
        return answer

    def _noised(self, site: Site, query: CountNoisily) -> Counted:
        cohort = codec.read_cohort(self._message.content)
        sites = cohort.sites if cohort else (site.data.name,)
        most = len(sites) if self._is_simulated else min(len(sites), self._terms.sharers)
        if query.sharers > most:
            raise Refusal(f"it shares its noise among at most {most} honest-sites")
        draw = partial(noisy_counts, site, query, is_simulated=self._is_simulated)
        if self._is_simulated:
            return Counted.of(draw())
        budget = self._terms.budget(self.policy) if self.policy else None
        if self._ledger is None or budget is None:
            raise Refusal(
                "it has no budget: that takes a site folder, and max-epsilon in its policy"
            )
        counts = self._ledger.answer(
            site.config, query, sites, Path(str(self._context.node_config["data"])), budget, draw
        )
        self._spent = self._ledger.spent
        return Counted.of(counts)

    def _signed(self, description: Description, site: Site) -> Description:
        """Sign the hash of the data with a secret, so that nobody can test a guess against it.

        The study's settings are signed too: else varying them could show which rows are equal.
        """
        if self._is_simulated:
            return description  # a simulation's server has the rows themselves
        settings = site.config.settings.model_dump_json(exclude={"min_count", "ddt"})  # tightened
        signed = (description.fingerprint + settings).encode()
        signature = hmac.new(_secret(self._context, site.data.name), signed, "sha256")
        return description.model_copy(update={"fingerprint": signature.hexdigest()})

    def _respond(self, site: Site, query: Query) -> Payload:
        if isinstance(query, CountNoisily):
            return self._noised(site, query)
        if not isinstance(query, SumWeights):
            answer = answers.answer(site, query)
            return self._signed(answer, site) if isinstance(answer, Description) else answer
        times = query.aggregation_weights.get(site.data.name, 0)
        if not times or site.data.name in query.without:
            return Counted.zeros(query.shape(site.config))
        kept: Any = self._context.state.get(_TRAINED, {})
        if kept.get("for") == self._key_of(query.training):
            weights = codec.from_blob(kept["weights"])
        else:  # the node has restarted, or the run was resumed
            training = query.training.model_copy(update={"arrays": query.arrays})
            weights = answers.answer(site, training).arrays
        return Counted.of(fedavg_term(weights, times))

    def _key_of(self, training: Query) -> str:
        return codec.read_field(self._message.content, "digest", str) + training.model_dump_json()

    def _check_budget(self, queries: int) -> None:
        if self.policy is None or self.policy.max_questions is None or self._audit_log is None:
            return
        if self._audit_log.queries_answered() + queries > self.policy.max_questions:
            raise Refusal(f"its budget of {self.policy.max_questions} questions is used up")

    def _explain(self, error: Exception) -> Problem:
        """An error's own text may quote a cell, so a real site sends only text made for sending."""
        if isinstance(error, Refusal):
            return Problem.of("policy", error)
        if isinstance(error, StaleKey):
            return Problem.of("interrupted", "it keeps losing its mask key")
        if isinstance(error, codec.VersionError):
            return Problem.of("version", f"it cannot read the server: {error}")
        if isinstance(error, codec.MalformedError | UnsafeSum):
            return Problem.of("failure", error)
        is_input = isinstance(error, InputError)
        text = str(error) if is_input else f"its client failed: {type(error).__name__}: {error}"
        if self._is_real and not isinstance(error, limits.Misfit):
            self._note = text
            log.error("Could not answer: %s", text, exc_info=None if is_input else error)
            what = "its data or its setup does not fit the run" if is_input else "its client failed"
            what += f" ({type(error).__name__})"
            text = f"{error.public if isinstance(error, PrivateInputError) else what}. {_WITHHELD}"
        else:
            log.debug("A client failed.", exc_info=error)
        return Problem.of("input" if is_input else "failure", text)


def is_real(context: Context) -> bool:
    """A real node is one whose own config names its data."""
    return "data" in context.node_config


def _contributors(query: SumQuery, cohort: Cohort) -> set[str]:
    """The sites that add anything but zeros."""
    sites = set(cohort.sites) - set(query.without)
    if isinstance(query, SumWeights):
        return {site for site in sites if query.aggregation_weights.get(site)}
    return sites


def _secret(context: Context, name: str) -> bytes:
    """It outlives restarts. If it cannot be kept, the only cost is that no run can be resumed."""
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:16]
    folder = site_folder(context) or cache_folder() / f"node-{digest}"
    with suppress(OSError, RunError):
        if not (file := folder / _SECRET).exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(file, secrets.token_hex(), secret=True)
        if secret := file.read_bytes():
            return secret
    return secrets.token_bytes()


def _read_policy(context: Context) -> Policy:
    """A node that was started without a site folder has the default policy, but for consent."""
    if folder := site_folder(context):
        return load_policy(folder)
    return Policy(allow_exact=context.node_config.get("allow-exact") in (True, "true"))
