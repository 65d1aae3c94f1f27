"""One frozen backbone for a whole run: the check that every site holds the server's weights."""

from pydantic import Field

from rulemeld.errors import InputError
from rulemeld.learners.base import Site
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Payload, Query
from rulemeld.vision import fingerprints
from rulemeld.vision.features import BackboneCard, backbone_card


class BackboneHash(Payload):
    """The hash of a backbone's weights, and of what its code and its transform compute."""

    hash: str = Field(pattern=fingerprints.PATTERN)


class HashBackbone(Query):
    """What is the hash of the backbone that you hold under this name?"""

    answer_type = BackboneHash

    name: str


def hash_backbone(site: Site, query: HashBackbone) -> BackboneHash:
    """A site's answer to `HashBackbone`."""
    return BackboneHash(hash=backbone_card(query.name).hash)


def common_backbone(federation: Federation, name: str) -> BackboneCard:
    """Check that every site holds the server's weights, before any spends time on its images."""
    card = backbone_card(name)
    for site, answer in federation.ask(HashBackbone(name=name)).items():
        if difference := fingerprints.difference(answer.hash, card.hash):
            raise InputError(
                f"The backbone {name} at {site} is not the server's: it has {difference}. "
                "Use the same weights, code and transform everywhere."
            )
    return card


def agreed_backbone(name: str, agreed_hash: str) -> BackboneCard:
    """Return the backbone of a run, refusing any other than the one that it learned with."""
    card = backbone_card(name, first_release=fingerprints.is_first_release(agreed_hash))
    if difference := fingerprints.difference(card.hash, agreed_hash):
        raise InputError(
            f"The backbone {name} here is not the run's: it has {difference}. "
            "Use the same weights, code and transform everywhere."
        )
    return card
