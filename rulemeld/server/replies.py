"""Checked answers as Flower messages, which is how a strategy's `aggregate_` methods get them.

They are made from the answers, since an exchange that is replayed or summed securely has no one
message from each site.
"""

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from rulemeld.logic.fixed_point import Weights
from rulemeld.protocol.queries import Payload


class CheckedReply(Message):
    """Its type vouches for it, since anything in a message's content could come from a site."""

    site: str
    answer: Payload

    @classmethod
    def of(cls, site: str, answer: Payload, to: Message) -> "CheckedReply":
        reply = cls(RecordDict({"answer": ConfigRecord({"site": site})}), reply_to=to)
        reply.site, reply.answer = site, answer
        return reply


def to_arrays(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in weights.items()})


def to_weights(arrays: ArrayRecord) -> Weights:
    return {name: array.numpy() for name, array in arrays.items()}
