"""The tally by which weights are averaged when no site's own weights may be seen."""

from typing import ClassVar

from rulemeld.protocol.payloads import Brief, Question, Tally


class SumWeights(Tally):
    """Your share times the weights that you trained, in fixed point.

    It repeats the training question, whose weights are in `arrays`: sites keep no state.
    """

    signed: ClassVar[bool] = True

    training_kind: str
    training: str
    shares: dict[str, int]

    @classmethod
    def of(cls, question: Question, shares: dict[str, int]) -> "SumWeights":
        return cls(
            training_kind=type(question).__name__,
            training=question.model_dump_json(),
            arrays=question.arrays,
            shares=shares,
        )

    def shape(self, brief: Brief) -> tuple[int, ...]:
        return (sum(array.size for array in self.arrays.values()),)
