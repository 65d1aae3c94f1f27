"""Everything that leaves a site passes here."""

from flwr.app import Context

from rulemeld.errors import InputError
from rulemeld.protocol.codec import VersionError
from rulemeld.protocol.payloads import Payload, Problem, Question
from rulemeld.sites.site import Site


class Gate:
    def __init__(self, context: Context) -> None:
        self._context = context

    def answer(self, site: Site, question: Question) -> Payload:
        return site.answer(question)

    def problem(self, error: Exception) -> Problem:
        if isinstance(error, InputError):
            return Problem(cause="input", reason=str(error)[:2000])
        cause = "version" if isinstance(error, VersionError) else "failure"
        return Problem(cause=cause, reason=str(error)[:2000])
