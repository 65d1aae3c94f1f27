"""scorecard: meld's course of exchanges, with a card in place of the list."""

from dataclasses import replace
from functools import partial

from rulemeld.errors import InputError
from rulemeld.logic.fixed_point import Weights
from rulemeld.strategies.base import State, Task
from rulemeld.strategies.meld import strategy as meld
from rulemeld.strategies.scorecard.course import CardCourse


def begin(task: Task, weights: Weights) -> State:
    """Refuse more than two classes, and whatever meld would."""
    if (classes := len(task.vocabulary.classes)) != 2:
        raise InputError(f"A scorecard is for two classes, and there are {classes}. Use meld.")
    return meld.begin(task, weights)


SCORECARD = replace(
    meld.MELD,
    name="scorecard",
    begin=begin,
    finish=partial(meld.finish, kind=CardCourse),
    most_classes=2,
)
