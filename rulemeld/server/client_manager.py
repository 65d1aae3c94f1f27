"""Which sites are asked, and how many must answer."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from rulemeld.errors import InputError, RunError
from rulemeld.progress import log
from rulemeld.protocol.columns import Description
from rulemeld.protocol.federation import Answers
from rulemeld.protocol.queries import Problem, RunConfig
from rulemeld.protocol.secure_sums import MIN_SITES
from rulemeld.server.transport import Transport
from rulemeld.settings.run import NetworkSettings

_MOST_NAMED = 5
_NO_REPLY = ("absent", "late")
_GO_ON = " To go on with fewer sites, set network.quorum."
_WHY_ALL = (
    " Secure sums need every site, since totals with and without one would differ by its counts. "
    "To go on all the same, set network.quorum. In a study, it must be in every site's invitation."
)


class SiteLeft(Exception):
    """A site that answered earlier in a piece of work has not answered now."""


class ClientManager:
    """Keeps the list of sites through a run: who they are, who is there, and who is late."""

    def __init__(
        self, transport: Transport, network: NetworkSettings, expected: int, simulated: bool
    ) -> None:
        self._transport = transport
        self._expected = expected
        self._is_real = not simulated
        by_default = self._is_real and expected >= MIN_SITES
        self.sums_securely = by_default if network.secure_sums is None else network.secure_sums
        self._quorum = network.quorum
        self.sample: set[str] | None = None  # while a round asks only some of the sites
        if self._quorum and self._quorum > expected:
            raise InputError(f"network.quorum is {self._quorum}, but there are {expected} sites.")
        if self.sums_securely and expected < MIN_SITES:
            raise InputError(
                f"Secure sums need at least {MIN_SITES} sites, but there are {expected}. "
                "Add sites, or leave network.secure-sums unset."
            )
        self.has_fixed_cohort = False
        self.round_trips = 0
        self.bytes_sent = 0
        self.descriptions: dict[str, Description] = {}
        self.requiring: set[str] = set()  # those whose policy requires secure sums
        self._has_started = False
        self._present: set[str] = set()  # those who answered last
        self._away: set[str] = set()
        self._cohort: set[str] | None = None
        self._timeouts: Counter[str] = Counter()  # in a row
        self._resting: Counter[str] = Counter()  # exchanges still to be skipped

    @property
    def quorum(self) -> int:
        """How many of the sites that are asked must answer: all, or half in an open simulation."""
        if self.sums_securely:
            # A step that went on below the sites' own quorum would leave a checkpoint of no use.
            theirs = min((key.quorum for key in self._transport.keys.values()), default=0)
            return max(self._quorum or self._asked, MIN_SITES, theirs)
        return self._quorum or (self._asked if self._is_real else (self._asked + 1) // 2)

    @property
    def _asked(self) -> int:
        return self._expected if self.sample is None else len(self.sample)

    def check_sample(self, size: int) -> None:
        """Refuse rounds that would ask too few sites."""
        if size < (least := max(self._quorum or 1, MIN_SITES if self.sums_securely else 1)):
            needs = "network.quorum is" if least == self._quorum else "secure sums need"
            raise InputError(
                f"fraction-train asks {size} of {self._expected} sites in a round, but {needs} "
                f"{least}. Raise fraction-train."
            )

    @contextmanager
    def fixed_cohort(self) -> Iterator[None]:
        """Within this block, ask only the sites that answer its first exchange."""
        self.has_fixed_cohort = True
        try:
            yield
        finally:
            self.has_fixed_cohort, self._cohort = False, None

    def hold(self) -> list[str]:
        """Within `fixed_cohort`: keep to the sites that answered last, and return them."""
        self._cohort = self._present
        return sorted(self._present)

    @property
    def needed(self) -> int:
        """The fewest sites whose sum will be used."""
        return max(self.quorum, len(self._cohort or ()))

    def invited(self) -> list[int]:
        """Return the nodes to ask. One that answered last time is waited for if it is away."""
        if not self._has_started:
            self._has_started = True
            if (count := len(self._transport.await_nodes(self._expected))) < self.quorum:
                raise RunError(
                    f"Only {count} of {self._expected} sites connected within "
                    f"{self._transport.patience:g} s, and the quorum is {self.quorum}."
                    + self._advice(count)
                )
            if count < self._expected:
                log.warning("Only %d of %d sites are connected.", count, self._expected)
        connected, names = self._transport.roll_call(), self._transport.names
        awaited = self._present - {names[node] for node in connected}
        nodes = [node for node in sorted(names) if node in connected or names[node] in awaited]
        if self.sample is not None:
            nodes = [node for node in nodes if names[node] in self.sample]
        if self._cohort is not None:
            return [node for node in nodes if names[node] in self._cohort]
        awake = [node for node in nodes if not self._resting[names[node]]]
        return awake if len(awake) >= self.quorum else nodes

    def enrol(self, descriptions: Mapping[str, Description], *, afresh: bool) -> None:
        """Keep each site's first description, or start the list of sites `afresh`."""
        known = {} if afresh else self.descriptions
        self.descriptions = known | {s: d for s, d in descriptions.items() if s not in known}

    def with_the_unasked(self, answers: Answers) -> Answers:
        """After a resume, a site that answered before may have no node at all."""
        missing = (self._cohort or self._present) - set(self._transport.names.values())
        gone = dict.fromkeys(sorted(missing), Problem(cause="absent", reason="it is not connected"))
        return replace(answers, problems=answers.problems | gone)

    def require_quorum(self, answers: Answers, config: RunConfig) -> None:
        """Bad input stops a run that is just starting; later, only a lack of answers does."""
        is_starting = config.vocabulary is None
        for site, problem in answers.problems.items():
            is_hopeless = is_starting or not (answers.sites or self._is_real)
            if problem.cause in ("input", "version") and is_hopeless:
                raise InputError(f"At {site}: {problem.reason}")
        if len(answers.sites) < self.quorum:
            reasons = [f" {s}: {p.reason.rstrip('.')}." for s, p in answers.problems.items()]
            summary = (
                f"Only {len(answers.sites)} of {self._asked} sites gave a usable answer, "
                f"and the quorum is {self.quorum}."
                if answers.sites
                else "No site gave a usable answer."
            )
            advice = self._advice(len(answers.sites))
            raise RunError(summary + "".join(reasons[:_MOST_NAMED]) + advice)

    def note(self, answers: Answers) -> None:
        """Record who answered. Raise SiteLeft if the fixed cohort has lost a site."""
        for site, problem in answers.problems.items():
            action = "Going on without" if problem.cause in _NO_REPLY else "Set aside a reply from"
            log.warning("%s %s: %s.", action, site, problem.reason.rstrip("."))
        self.round_trips += answers.round_trips
        self.bytes_sent += answers.bytes_sent
        self.requiring.update(answers.requiring)
        self._rest_the_late(answers)
        self._present = set(answers.sites)
        for site in sorted(self._away & self._present):
            log.info("%s takes part again.", site)
        self._away = (self._away | answers.problems.keys()) - self._present
        if self.has_fixed_cohort:
            before, self._cohort = self._cohort, self._present
            if before is not None and before != self._present:
                raise SiteLeft

    def _advice(self, sites: int) -> str:
        """Say so if it is only a default that keeps so many sites from going on."""
        if not self.sums_securely:
            return _GO_ON if sites and not self._quorum else ""
        would_do = sites >= max(self._quorum or 0, MIN_SITES)
        return _WHY_ALL if would_do else ""

    def _rest_the_late(self, answers: Answers) -> None:
        """A client that always hangs must not cost every exchange the whole timeout."""
        self._resting -= Counter(self._resting.keys())
        for site in answers.sites:
            del self._timeouts[site]
        for site, problem in answers.problems.items():
            if problem.cause == "late":
                self._timeouts[site] += 1
                self._resting[site] = 3 ** (self._timeouts[site] - 1) - 1
