"""Payloads as Flower records, and back.

A message has a header with its payloads as JSON. Their arrays share one blob, because many small
ones travel slowly. The messages of a round are laid out as Flower's own strategies expect instead:

    "arrays"    the weights, by name; under secure sums a reply has none
    "metrics"   in a reply, `num-examples`
    "answer"    in a reply, `site`, `rules` as JSON, and whether the model is `reliable`
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from io import BytesIO
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.lib import format as npy
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from rulemeld.protocol.queries import PROTOCOL_VERSION, Payload, RunConfig
from rulemeld.protocol.secure_sums import Cohort, MaskKey
from rulemeld.protocol.training import RoundAnswer
from rulemeld.runtime.flower import unchecked, unchecked_array

HEADER = "rulemeld"
TRIP = "trip-"  # begins the `group_id` that a message shares with its repeats
_BLOBS = "rulemeld.arrays"
_IN_RECORDS = b""  # in the header, in place of the JSON of a round's answer
_RULES = '{"rules":'
_NPY_PREFIX = 10  # the magic string, the version, and two bytes for the rest of the header's length

Fields = Mapping[str, str | bytes | bool]


class MalformedError(ValueError):
    """A message is not what the protocol says."""


class VersionError(MalformedError):
    """The other side speaks another version of the protocol."""


@dataclass(frozen=True)
class SealedConfig:
    """A run config as bytes. Its digest covers the vocabulary, and every reply must repeat it."""

    text: bytes
    blob: bytes
    digest: str

    @classmethod
    def of(cls, config: RunConfig) -> "SealedConfig":
        """Serialise a run config once, for all the messages that carry it."""
        text, blob = config.model_dump_json(by_alias=True).encode(), to_blob(config.arrays)
        return cls(text, blob, _digest(text, blob))

    def open(self) -> RunConfig:
        """Check the digest, and parse the run config."""
        if self.digest != _digest(self.text, self.blob):
            raise MalformedError("the run config does not match its hash")
        return parse(RunConfig, self.text, from_blob(self.blob))


def encode_request(
    config: SealedConfig, queries: Sequence[Payload], secure: bool, cohort: Cohort | None = None
) -> RecordDict:
    """`secure` says that the run sums securely, so that weights must not come back in the open.

    With a `cohort`, the answers to the sum queries are to be masked.
    """
    fields: Fields = {"digest": config.digest, "config": config.text, "secure": secure}
    if cohort is not None:
        fields = {**fields, "cohort": cohort.model_dump_json().encode()}
    return _encode(queries, fields, {"config": config.blob})


def encode_round(config: SealedConfig, query: Payload, secure: bool) -> RecordDict:
    """A request whose weights stand in a record of their own, where a strategy can change them."""
    content = encode_request(config, [query.model_copy(update={"arrays": {}})], secure)
    if query.arrays:
        content["arrays"] = to_record(query.arrays)
    return content


def encode_reply(
    site: str,
    digest: str,
    answers: Sequence[Payload],
    requires_secure_sums: bool = False,
    key: MaskKey | None = None,
) -> RecordDict:
    """A site's answers to the queries of one request, under the run config with this digest."""
    fields: Fields = {"digest": digest, "site": site, "requires-secure-sums": requires_secure_sums}
    if key is not None:
        fields = {**fields, "key": key.model_dump_json().encode()}
    if len(answers) != 1 or not isinstance(answer := answers[0], RoundAnswer):
        return _encode(answers, fields, {})
    said = answer.model_dump(exclude={"rows", "rules"}, exclude_none=True)
    said |= {"site": site, "rules": answer.model_dump_json(include={"rules"})[len(_RULES) : -1]}
    records: dict[str, Any] = {
        HEADER: _header([type(answer).__name__], [_IN_RECORDS], fields),
        "metrics": unchecked(MetricRecord, {"num-examples": answer.rows}),
        "answer": unchecked(ConfigRecord, said),
    }
    if answer.arrays:
        records["arrays"] = to_record(answer.arrays)
    return unchecked(RecordDict, records)


def read_config(content: RecordDict) -> SealedConfig:
    """Return a request's run config, still as bytes."""
    check_version(content)
    text, digest = read_field(content, "config", bytes), read_field(content, "digest", str)
    return SealedConfig(text, _read_blob(content, "config"), digest)


def read_payloads(content: RecordDict, types: Mapping[str, type[Payload]]) -> list[Payload]:
    """Decode a message's queries or answers, which must be of the given types."""
    check_version(content)
    kinds, bodies = read_field(content, "kinds", list), read_field(content, "bodies", list)
    if len(kinds) != len(bodies):
        raise MalformedError("its parts are incomplete")
    arrays = group_arrays(from_blob(_read_blob(content, "payloads")))
    if "arrays" in content:
        arrays["0"] = from_record(content["arrays"])
    payloads = []
    for index, (kind, body) in enumerate(zip(kinds, bodies, strict=True)):
        if kind not in types:
            raise MalformedError(f"it holds an unexpected {str(kind)[:40]!r}")
        text = _body_from_records(content) if body == _IN_RECORDS else body
        payloads.append(parse(types[kind], text, arrays.get(str(index), {})))
    return payloads


def read_cohort(request: RecordDict) -> Cohort | None:
    """Return the sites with which a request's sums are to be masked, if they are."""
    return _read_optional(request, "cohort", Cohort)


def read_key(reply: RecordDict) -> MaskKey | None:
    """Return the new mask key that a reply brings, if it does."""
    return _read_optional(reply, "key", MaskKey)


def read_field(content: RecordDict, name: str, expected: type) -> Any:
    """Return one value of the header, which must have the expected type."""
    header = content.get(HEADER)
    value = header.get(name) if isinstance(header, ConfigRecord) else None
    if not isinstance(value, expected):
        raise MalformedError(f"it has no {name}")
    return value


def check_version(content: RecordDict) -> None:
    """Refuse a message in another version of the protocol, and name both releases."""
    if (protocol := read_field(content, "protocol", int)) != PROTOCOL_VERSION:
        theirs = str(content[HEADER].get("release", "?"))[:40]
        raise VersionError(
            f"its rulemeld {theirs} speaks protocol version {protocol}, and the receiver's "
            f"{release()} speaks version {PROTOCOL_VERSION}: install the same release on both"
        )


@cache
def release() -> str:
    """The installed release of rulemeld."""
    return version("rulemeld")


def fingerprint(request: RecordDict) -> str:
    """Return a hash that two requests share only if they ask the same under the same config."""
    asked = [request[HEADER][name] for name in ("digest", "secure", "kinds", "bodies")]
    weights = [array.data for _, array in sorted(request.array_records.get("arrays", {}).items())]
    return _digest(repr(asked).encode(), b"".join([_read_blob(request, "payloads"), *weights]))


def parse(kind: type[Payload], body: str | bytes, arrays: dict[str, Any]) -> Any:
    """Return the payload with this JSON and these arrays. The error quotes none of its values."""
    try:
        payload = _validated(kind, body)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))[:80]
        raise MalformedError(
            f"its {kind.__name__} is wrong at {place!r}: {problem['msg']}"
        ) from None
    return payload.model_copy(update={"arrays": arrays})


def to_record(arrays: Mapping[str, Any]) -> ArrayRecord:
    """Named arrays as Flower holds a model's weights, each as an `.npy` file."""
    files = {}
    for name, array in arrays.items():
        dtype, header = _npy_header(array.dtype, array.shape)
        files[name] = unchecked_array(dtype, array.shape, "numpy.ndarray", header + array.tobytes())
    return unchecked(ArrayRecord, files)


def from_record(record: Any) -> dict[str, Any]:
    """The reverse of `to_record`. The arrays are read-only."""
    arrays = {}
    try:
        for name, array in record.items():
            start = _NPY_PREFIX + int.from_bytes(array.data[8:_NPY_PREFIX], "little")
            shape, is_fortran, dtype = _npy_layout(array.data[:start])
            values = np.frombuffer(array.data, dtype, offset=start)
            arrays[name] = values.reshape(shape, order="F" if is_fortran else "C")
    except Exception:  # NumPy's parser of headers has no one error of its own
        raise MalformedError("its arrays cannot be read") from None
    return arrays


def to_blob(arrays: Mapping[str, Any]) -> bytes:
    """Named arrays as safetensors."""
    if not arrays:
        return b""
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def from_blob(blob: bytes) -> dict[str, Any]:
    """The reverse of `to_blob`."""
    try:
        return load(blob) if blob else {}
    except (SafetensorError, KeyError, ValueError, TypeError):
        raise MalformedError("its arrays cannot be read") from None


def group_arrays(arrays: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Turn keys of the form `owner/name` into one dictionary for each owner."""
    grouped: dict[str, dict[str, Any]] = {}
    for key in sorted(arrays):
        owner, _, name = key.partition("/")
        grouped.setdefault(owner, {})[name] = arrays[key]
    return grouped


def _encode(payloads: Sequence[Payload], fields: Fields, blobs: Mapping[str, bytes]) -> RecordDict:
    kinds = [type(payload).__name__ for payload in payloads]
    header = _header(kinds, [payload.model_dump_json().encode() for payload in payloads], fields)
    arrays = {
        f"{index}/{name}": array
        for index, payload in enumerate(payloads)
        for name, array in payload.arrays.items()
    }
    files = {
        name: unchecked_array("uint8", (len(blob),), "safetensors", blob)
        for name, blob in {**blobs, "payloads": to_blob(arrays)}.items()
        if blob  # each record and array costs a real node several requests
    }
    if not files:
        return unchecked(RecordDict, {HEADER: header})
    return unchecked(RecordDict, {HEADER: header, _BLOBS: unchecked(ArrayRecord, files)})


def _header(kinds: list[str], bodies: list[bytes], fields: Fields) -> ConfigRecord:
    versions: dict[str, Any] = {"protocol": PROTOCOL_VERSION, "release": release()}
    return unchecked(ConfigRecord, {**versions, "kinds": kinds, "bodies": bodies, **fields})


def _body_from_records(content: RecordDict) -> str:
    """The rules are spliced in as text, since parsing them is much of the server's work."""
    try:
        said = {**content["answer"], "rows": content["metrics"]["num-examples"]}
        rest = {key: value for key, value in said.items() if key not in ("site", "rules")}
        return f"{_RULES}{said['rules']!s},{json.dumps(rest)[1:]}"
    except (KeyError, TypeError):
        raise MalformedError("its rules or its number of rows cannot be read") from None


@lru_cache(maxsize=8)
def _validated(kind: type[Payload], body: str | bytes) -> Payload:
    """Simulated sites in one process all get the same queries, and payloads are frozen."""
    return kind.model_validate_json(body)


# Flower's own `Array` writes and parses a header each time, which would cost a tenth of a round.
@lru_cache
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[str, bytes]:
    file = BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return str(dtype), file.getvalue()


@lru_cache
def _npy_layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy.read_magic(file := BytesIO(header))
    shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError("a checkpoint could not hold this type")
    return shape, is_fortran, dtype


def _read_optional(content: RecordDict, name: str, kind: type[Payload]) -> Any:
    return parse(kind, read_field(content, name, bytes), {}) if name in content[HEADER] else None


def _read_blob(content: RecordDict, name: str) -> bytes:
    record = content.get(_BLOBS)
    return record[name].data if isinstance(record, ArrayRecord) and name in record else b""


def _digest(text: bytes, blob: bytes) -> str:
    return hashlib.sha256(text + blob).hexdigest()
