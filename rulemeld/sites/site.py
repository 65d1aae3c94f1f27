"""One site under one brief. It keeps only what it could work out again."""

from rulemeld.data.conform import class_positions
from rulemeld.data.holdout import SiteData
from rulemeld.learners.base import Handlers, Learner
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rows import Rows
from rulemeld.protocol.payloads import Brief, Counted, Part, Payload, Question, Tally
from rulemeld.sites import columns, scoring, searching, training

_HANDLERS: Handlers = {
    **columns.HANDLERS,
    **training.HANDLERS,
    **scoring.HANDLERS,
    **searching.HANDLERS,
}


class Site:
    def __init__(self, data: SiteData, brief: Brief, learner: Learner) -> None:
        self.data = data
        self.brief = brief
        self.learner = learner
        self._handlers = {**_HANDLERS, **learner.handlers()}
        self._rows: dict[Part, Rows] = {}

    @property
    def question_types(self) -> dict[str, type[Question]]:
        return {kind.__name__: kind for kind in self._handlers}

    def rows(self, part: Part) -> Rows:
        if part not in self._rows:
            table = self.data.train if part == "train" else self.data.test
            classes = self.brief.agreed.classes
            labels = class_positions(table, self.data.label, classes)
            self._rows[part] = Rows(self.learner.encode(table, self.brief), labels, len(classes))
        return self._rows[part]

    def answer(self, question: Question) -> Payload:
        if isinstance(question, Tally) and self.data.name in question.without:
            return Counted.zeros(question.shape(self.brief))
        return self._handlers[type(question)](self, question)

    def total(self, *tallies: Tally) -> list[Counts]:
        """Count these rows alone, as the server does with a table of its own."""
        return [self.answer(tally).arrays["counts"].astype("int64") for tally in tallies]
