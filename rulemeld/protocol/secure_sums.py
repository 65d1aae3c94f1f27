"""Exact sums under pairwise masks, in one round trip.

This is the masking of Bonawitz et al. 2017, "Practical Secure Aggregation for Privacy-Preserving
Machine Learning", without the recovery of drop-outs. Sites u and v agree on a secret by X25519 and
expand it to a mask s_uv. Site u sends

    y_u = x_u + (sum of s_uv over v > u) - (sum of s_uv over v < u)    modulo 2**32 or 2**64,

so the masks cancel in the total of all the y_u, and in no smaller one. `clients/masking.py` decides
which sums a site takes part in.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rulemeld.protocol.queries import Payload, SumQuery

MIN_SITES = 3  # of two sites, each could subtract its own share from the total

Integers = NDArray[np.signedinteger[Any]]


class UnsafeSum(ValueError):
    """A site will not take part in the sum as it was set up. The text holds no data."""


class MaskKey(Payload):
    """The public half of a site's X25519 key, in hex, which the server relays to the others.

    A site with a roster signs it, together with the terms that it holds sums to: the `roster`'s
    fingerprint, and the `quorum` of sites.
    """

    site: str = Field(max_length=1000)
    public: str = Field(pattern="^[0-9a-f]{64}$")
    roster: str = Field(default="", max_length=64)
    quorum: int = MIN_SITES
    signature: str = Field(default="", pattern="^([0-9a-f]{2})*$", max_length=512)

    def statement(self, run: int) -> bytes:
        """What is signed. Its first words keep it apart from all else that a site's key signs."""
        said = ["rulemeld mask key", run, self.site, self.public, self.roster, self.quorum]
        return json.dumps(said).encode()


class Cohort(Payload):
    """The sites of one sum. Its `number` is above that of every earlier sum under these keys."""

    number: int = Field(ge=1, lt=2**63)
    keys: tuple[MaskKey, ...]

    @property
    def sites(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(key.site for key in self.keys)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if not len(set(self.sites)) == len({key.public for key in self.keys}) == len(self.keys):
            raise ValueError("a site or a key is listed twice")
        if len(self.keys) < MIN_SITES:
            raise ValueError(f"a secure sum needs the keys of at least {MIN_SITES} sites")
        return self


def word_of(query: SumQuery) -> np.dtype[Any]:
    """The type of a query's masked numbers, whose wrapping round is the modulus."""
    return np.dtype("<i8" if query.signed else "<i4")


def public_half(secret: X25519PrivateKey) -> str:
    """A key as `MaskKey.public` has it."""
    return secret.public_key().public_bytes_raw().hex()


def mask(
    answers: Sequence[tuple[SumQuery, NDArray[Any]]],
    secret: X25519PrivateKey,
    cohort: Cohort,
    request: str,
) -> list[Integers]:
    """Return each query's counts under the masks that this site shares with the cohort's others.

    `request` identifies the run and the queries. Sites that were told different requests or
    cohorts derive different masks, so that their total is noise.
    """
    masked = [_as_words(counts, word_of(query), len(cohort.keys)) for query, counts in answers]
    binding = json.dumps(["rulemeld mask", request, cohort.model_dump()]).encode()
    info, own = hashlib.sha256(binding).digest(), public_half(secret)
    for other in cohort.keys:
        if other.public != own:
            stream = _stream(secret, other, info)
            combine = np.add if own < other.public else np.subtract
            for words in masked:  # each takes the next part of the stream
                pad = np.frombuffer(stream.update(bytes(words.nbytes)), words.dtype)
                combine(words, pad.reshape(words.shape), out=words)
    return masked


def unmask(query: SumQuery, total: NDArray[np.int64]) -> NDArray[np.int64]:
    """Reduce the total of all the sites' masked numbers, which leaves that of their counts."""
    return total.astype(word_of(query)).astype(np.int64)


def _as_words(counts: NDArray[Any], word: np.dtype[Any], sites: int) -> Integers:
    """Each site keeps to its share of the range, so that the total cannot wrap round."""
    most = np.iinfo(word).max // sites
    if max(int(counts.max(initial=0)), -int(counts.min(initial=0))) > most:
        raise UnsafeSum(f"a value exceeds {most:,}, the most in a secure sum of {sites} sites")
    return counts.astype(word)


def _stream(secret: X25519PrivateKey, other: MaskKey, info: bytes) -> CipherContext:
    try:
        shared = secret.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other.public)))
    except ValueError:  # a point of low order, whose secret anyone knows
        raise UnsafeSum(f"the key of {other.site[:80]!r} gives no secret") from None
    key = HKDF(hashes.SHA256(), length=32, salt=None, info=info).derive(shared)
    # Each sum has its own key, so the nonce need not vary.
    return Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()
