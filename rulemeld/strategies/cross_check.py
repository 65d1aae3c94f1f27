"""Judge the sites' labels where the model could have learned any labels by heart.

A head on a backbone's hundreds of channels passes the accuracy gate on shuffled labels, and the
predicates that are fitted to it bear those labels out.
"""

from collections.abc import Mapping
from math import hypot

from rulemeld.protocol.scoring import Agreement, CrossCheck
from rulemeld.strategies.base import Task

_CLEARLY = 2  # standard errors


def failing_sites(task: Task) -> tuple[str, ...]:
    """Ask the sites, if the vocabulary was learned from their labels."""
    if task.refit is None:
        return ()
    return far_behind(task.federation.exchange(each=[CrossCheck()]).each[0])


def far_behind(answers: Mapping[str, Agreement]) -> tuple[str, ...]:
    """The sites that are nearer to chance than to the best site, and clearly behind that one.

    A fixed threshold would pass small sites by luck, and shut every site out of a hard task.
    """
    found = {
        site: (own.informedness, own.informedness_error)
        for site, own in answers.items()
        if own.informedness is not None and own.informedness_error
    }
    best, its_error = max(found.values(), key=lambda own: own[0] - own[1], default=(0, 0))
    return tuple(
        site
        for site, (own, error) in found.items()
        if own < best / 2 and best - own > _CLEARLY * hypot(error, its_error)
    )
