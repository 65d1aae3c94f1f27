"""VisionLogic's objects as named arrays, in which they travel and are saved."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rulemeld.errors import InputError
from rulemeld.vision.distillation import Student
from rulemeld.vision.head import Head
from rulemeld.vision.predicates import Predicates
from rulemeld.vision.profiles import RankScore

Arrays = Mapping[str, Any]


class Terms(BaseModel):
    """Part of the `details` that travel with every question, and end up in `model.json`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(details)
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise InputError(f"The run's model.json is damaged at details.{key}.") from None


class BackboneTerms(Terms):
    backbone: str
    backbone_hash: str
    channels: int
    classes: tuple[str, ...]


def as_arrays(value: Head | Predicates | RankScore | Student) -> dict[str, Any]:
    """Name an object's arrays after its fields, with those of its predicates among them."""
    fields = dict(vars(value))
    inner = fields.pop("predicates", None)
    return fields if inner is None else as_arrays(inner) | fields


def read_head(arrays: Arrays) -> Head:
    return Head(*pick(arrays, "weight", "bias"))


def read_predicates(arrays: Arrays) -> Predicates:
    return Predicates(*pick(arrays, "channels", "signs", "thresholds"))


def read_rank_score(arrays: Arrays) -> RankScore:
    return RankScore(read_predicates(arrays), *pick(arrays, "ranks"))


def read_student(arrays: Arrays) -> Student:
    return Student(read_predicates(arrays), *pick(arrays, "units", "sharpness", "weight", "bias"))


def pick(arrays: Arrays, *names: str) -> list[Any]:
    if not all(name in arrays for name in names):
        raise InputError("Images need the whole run folder, with its weights.safetensors.")
    return [arrays[name] for name in names]
