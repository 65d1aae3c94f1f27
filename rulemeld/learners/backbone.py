"""One frozen backbone for a whole run: the check that every site holds the server's weights."""

from pydantic import Field

from rulemeld.errors import InputError
from rulemeld.learners.base import Site
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Payload, Query
from rulemeld.vision.features import BackboneCard, backbone_card


class BackboneHash(Payload):
    """The SHA-256 of a backbone's weights and of how it prepares its input."""

    hash: str = Field(pattern="^[0-9a-f]{64}$")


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
        if answer.hash != card.hash:
            raise InputError(
                f"The backbone {name} has the hash {answer.hash[:12]} at {site}, but "
                f"{card.hash[:12]} at the server. Use the same weights everywhere."
            )
    return card


def agreed_backbone(name: str, agreed_hash: str) -> BackboneCard:
    """Return the backbone of a run, refusing other weights than those that it learned with."""
    card = backbone_card(name)
    if card.hash != agreed_hash:
        raise InputError(
            f"The backbone {name} here has the hash {card.hash[:12]}, but the run's "
            f"has {agreed_hash[:12]}. Use the same weights everywhere."
        )
    return card
