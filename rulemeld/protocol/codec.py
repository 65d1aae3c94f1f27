"""Payloads to Flower records and back. All arrays share one blob: many small ones travel slowly."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from rulemeld.protocol.queries import PROTOCOL_VERSION, Payload, RunConfig

HEADER = "rulemeld"
_BLOBS = "rulemeld.arrays"

Fields = Mapping[str, str | bytes | bool]


class MalformedError(ValueError):
    """A message is not what the protocol says."""


class VersionError(MalformedError):
    """The other side speaks another version of the protocol."""


@dataclass(frozen=True)
class SealedConfig:
    """A brief as bytes. Its digest covers the vocabulary, and every reply must repeat it."""

    text: bytes
    blob: bytes
    digest: str

    @classmethod
    def of(cls, config: RunConfig) -> "SealedConfig":
        text, blob = config.model_dump_json(by_alias=True).encode(), to_blob(config.arrays)
        return cls(text, blob, _digest(text, blob))

    def open(self) -> RunConfig:
        if self.digest != _digest(self.text, self.blob):
            raise MalformedError("the brief does not match its hash")
        return parse(RunConfig, self.text, from_blob(self.blob))


def encode_request(
    config: SealedConfig, queries: Sequence[Payload], secure: bool = False
) -> RecordDict:
    """`secure` says that the run sums securely, so that weights must not come back in the open."""
    fields: Fields = {"digest": config.digest, "brief": config.text, "secure": secure}
    return _encode(queries, fields, {"brief": config.blob})


def encode_reply(
    site: str, digest: str, answers: Sequence[Payload], requires_secure_sums: bool = False
) -> RecordDict:
    """`requires_secure_sums` says that the site's policy requires secure sums."""
    return _encode(answers, {"digest": digest, "site": site, "insists": requires_secure_sums}, {})


def fingerprint(request: RecordDict) -> str:
    """Return a hash that two requests share only if they ask the same under the same brief."""
    asked = [request[HEADER][name] for name in ("digest", "secure", "kinds", "bodies")]
    return _digest(repr(asked).encode(), _read_blob(request, "payloads"))


def read_config(content: RecordDict) -> SealedConfig:
    check_version(content)
    text, digest = read_field(content, "brief", bytes), read_field(content, "digest", str)
    return SealedConfig(text, _read_blob(content, "brief"), digest)


def read_payloads(content: RecordDict, types: Mapping[str, type[Payload]]) -> list[Payload]:
    """Decode a message's questions or answers, which must be of the given types."""
    check_version(content)
    kinds, bodies = read_field(content, "kinds", list), read_field(content, "bodies", list)
    if len(kinds) != len(bodies):
        raise MalformedError("its parts are incomplete")
    arrays = group_arrays(from_blob(_read_blob(content, "payloads")))
    payloads = []
    for index, (kind, body) in enumerate(zip(kinds, bodies, strict=True)):
        if kind not in types:
            raise MalformedError(f"it holds an unexpected {str(kind)[:40]!r}")
        payloads.append(parse(types[kind], body, arrays.get(str(index), {})))
    return payloads


def group_arrays(arrays: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Turn keys of the form `owner/name` into one dictionary for each owner."""
    grouped: dict[str, dict[str, Any]] = {}
    for key in sorted(arrays):
        owner, _, name = key.partition("/")
        grouped.setdefault(owner, {})[name] = arrays[key]
    return grouped


def read_field(content: RecordDict, name: str, expected: type) -> Any:
    header = content.get(HEADER)
    value = header.get(name) if isinstance(header, ConfigRecord) else None
    if not isinstance(value, expected):
        raise MalformedError(f"it has no {name}")
    return value


def check_version(content: RecordDict) -> None:
    if (protocol := read_field(content, "protocol", int)) != PROTOCOL_VERSION:
        theirs = str(content[HEADER].get("release", "?"))[:40]
        raise VersionError(
            f"its rulemeld {theirs} speaks protocol version {protocol}, and the receiver's "
            f"{release()} speaks version {PROTOCOL_VERSION}: install the same release on both"
        )


@cache
def release() -> str:
    return version("rulemeld")


def _encode(payloads: Sequence[Payload], fields: Fields, blobs: Mapping[str, bytes]) -> RecordDict:
    header = ConfigRecord(
        {
            "protocol": PROTOCOL_VERSION,
            "release": release(),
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
    for name, blob in {**blobs, "payloads": to_blob(arrays)}.items():
        if blob:  # each record and array costs a real node several requests
            record[name] = Array("uint8", (len(blob),), "safetensors", blob)
    return RecordDict({HEADER: header, _BLOBS: record} if record else {HEADER: header})


def parse(kind: type[Payload], body: str | bytes, arrays: dict[str, Any]) -> Any:
    try:
        payload = _validated(kind, body)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))[:80]
        raise MalformedError(
            f"its {kind.__name__} is wrong at {place!r}: {problem['msg']}"
        ) from None
    return payload.model_copy(update={"arrays": arrays})


@lru_cache(maxsize=8)
def _validated(kind: type[Payload], body: str | bytes) -> Payload:
    """Simulated sites in one process all get the same questions, and payloads are frozen."""
    return kind.model_validate_json(body)


def _read_blob(content: RecordDict, name: str) -> bytes:
    record = content.get(_BLOBS)
    return record[name].data if isinstance(record, ArrayRecord) and name in record else b""


def to_blob(arrays: Mapping[str, Any]) -> bytes:
    if not arrays:
        return b""
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def from_blob(blob: bytes) -> dict[str, Any]:
    try:
        return load(blob) if blob else {}
    except (SafetensorError, KeyError, ValueError, TypeError):
        raise MalformedError("its arrays cannot be read") from None


def _digest(text: bytes, blob: bytes) -> str:
    return hashlib.sha256(text + blob).hexdigest()
