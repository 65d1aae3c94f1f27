"""Payloads to Flower records and back. All arrays share one blob: many small ones travel slowly."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from rulemeld.protocol.payloads import PROTOCOL_VERSION, Brief, Payload

HEADER = "rulemeld"
_BLOBS = "rulemeld.arrays"


class MalformedError(ValueError):
    """A message is not what the protocol says."""


class VersionError(MalformedError):
    """The other side speaks another version of the protocol."""


@dataclass(frozen=True)
class SealedBrief:
    """A brief as bytes. Its digest covers the vocabulary, and every reply must repeat it."""

    text: bytes
    blob: bytes
    digest: str

    @classmethod
    def of(cls, brief: Brief) -> "SealedBrief":
        text, blob = brief.model_dump_json(by_alias=True).encode(), _to_blob(brief.arrays)
        return cls(text, blob, _digest(text, blob))

    def open(self) -> Brief:
        if self.digest != _digest(self.text, self.blob):
            raise MalformedError("the brief does not match its hash")
        return _parse(Brief, self.text, _from_blob(self.blob))


def encode_request(brief: SealedBrief, questions: Sequence[Payload]) -> RecordDict:
    return _encode(questions, {"digest": brief.digest, "brief": brief.text}, {"brief": brief.blob})


def encode_reply(site: str, digest: str, answers: Sequence[Payload]) -> RecordDict:
    return _encode(answers, {"digest": digest, "site": site}, {})


def read_brief(content: RecordDict) -> SealedBrief:
    check_version(content)
    text, digest = read_field(content, "brief", bytes), read_field(content, "digest", str)
    return SealedBrief(text, _read_blob(content, "brief"), digest)


def read_payloads(content: RecordDict, types: Mapping[str, type[Payload]]) -> list[Payload]:
    """Decode a message's questions or answers, which must be of the given types."""
    check_version(content)
    kinds, bodies = read_field(content, "kinds", list), read_field(content, "bodies", list)
    if len(kinds) != len(bodies):
        raise MalformedError("its parts are incomplete")
    arrays: dict[str, dict[str, Any]] = {}
    for key, array in _from_blob(_read_blob(content, "payloads")).items():
        position, _, name = key.partition("/")
        arrays.setdefault(position, {})[name] = array
    payloads = []
    for index, (kind, body) in enumerate(zip(kinds, bodies, strict=True)):
        if kind not in types:
            raise MalformedError(f"it holds an unexpected {str(kind)[:40]!r}")
        payloads.append(_parse(types[kind], body, arrays.get(str(index), {})))
    return payloads


def read_field(content: RecordDict, name: str, expected: type) -> Any:
    header = content.get(HEADER)
    value = header.get(name) if isinstance(header, ConfigRecord) else None
    if not isinstance(value, expected):
        raise MalformedError(f"it has no {name}")
    return value


def check_version(content: RecordDict) -> None:
    if (version := read_field(content, "protocol", int)) != PROTOCOL_VERSION:
        raise VersionError(
            f"the sender speaks protocol version {version} and the receiver {PROTOCOL_VERSION}: "
            "install the same release of rulemeld on both"
        )


def _encode(
    payloads: Sequence[Payload], fields: Mapping[str, str | bytes], blobs: Mapping[str, bytes]
) -> RecordDict:
    header = ConfigRecord(
        {
            "protocol": PROTOCOL_VERSION,
            "kinds": [type(payload).__name__ for payload in payloads],
            "bodies": [payload.model_dump_json().encode() for payload in payloads],
            **fields,
        }
    )
    arrays = {
        f"{index}/{name}": array
        for index, payload in enumerate(payloads)
        for name, array in payload.arrays.items()
    }
    record = ArrayRecord()
    for name, blob in {**blobs, "payloads": _to_blob(arrays)}.items():
        record[name] = Array("uint8", (len(blob),), "safetensors", blob)
    return RecordDict({HEADER: header, _BLOBS: record})


def _parse(kind: type[Payload], body: bytes, arrays: dict[str, Any]) -> Any:
    try:
        payload = kind.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))[:80]
        raise MalformedError(
            f"its {kind.__name__} is wrong at {place!r}: {problem['msg']}"
        ) from None
    return payload.model_copy(update={"arrays": arrays})


def _read_blob(content: RecordDict, name: str) -> bytes:
    record = content.get(_BLOBS)
    if not isinstance(record, ArrayRecord) or name not in record:
        raise MalformedError("its arrays are missing")
    return record[name].data


def _to_blob(arrays: Mapping[str, Any]) -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def _from_blob(blob: bytes) -> dict[str, Any]:
    try:
        return load(blob)
    except (SafetensorError, KeyError, ValueError, TypeError):
        raise MalformedError("its arrays cannot be read") from None


def _digest(text: bytes, blob: bytes) -> str:
    return hashlib.sha256(text + blob).hexdigest()
