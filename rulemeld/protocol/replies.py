"""Checked answers as Flower messages, which is how a strategy's `aggregate_` methods get them.

They are made from the answers, since an exchange that is replayed or summed securely has no one
message from each site.
"""

from collections.abc import Iterable
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from rulemeld.protocol import codec
from rulemeld.protocol.payloads import Payload, Question
from rulemeld.protocol.weights import Weights


class CheckedReply(Message):
    """Its type vouches for it, since anything in a message's content could come from a site."""

    @classmethod
    def of(cls, site: str, answer: Payload, to: Message) -> "CheckedReply":
        fields = ConfigRecord({"site": site, "body": answer.model_dump_json()})
        return cls(RecordDict({"answer": fields, "arrays": to_arrays(answer.arrays)}), reply_to=to)


def read_checked(replies: Iterable[Message], question: Question) -> dict[str, Any]:
    """Return the answers in the order of the sites' names."""
    answers = {}
    for reply in replies:
        fields, arrays = reply.content["answer"], to_weights(reply.content.array_records["arrays"])
        answers[str(fields["site"])] = codec.parse(
            question.answer_type, str(fields["body"]), arrays
        )
    return dict(sorted(answers.items()))


def to_arrays(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in weights.items()})


def to_weights(arrays: ArrayRecord) -> Weights:
    return {name: array.numpy() for name, array in arrays.items()}
