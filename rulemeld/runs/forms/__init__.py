"""The two forms of model, each as a module that writes it out. Commands know only `Writer`."""

from typing import TYPE_CHECKING, Protocol

from rulemeld.runs.forms import cards, lists
from rulemeld.runs.forms.notation import Table
from rulemeld.runs.model import RuleModel

if TYPE_CHECKING:
    from sympy.logic.boolalg import Boolean


class Writer(Protocol):
    """`TEMPLATE` is the report's first section."""

    TEMPLATE: str

    def text(self, model: RuleModel, most_rules: int | None = None) -> str:
        """The rules in the form that edits quote, with their evidence."""

    def table(self, model: RuleModel) -> Table:
        """The CSV's headings and rows. The last rows are the model's `lines`."""

    def latex(self, model: RuleModel) -> str:
        """Tables that need only the `longtable` package."""

    def expressions(self, model: RuleModel) -> dict[str, "Boolean"]:
        """For each class, what is true on exactly the rows predicted as it."""

    def by_class(self, model: RuleModel) -> dict[str, str]:
        """Each class's rule, for reading only."""


def writer_of(model: RuleModel) -> Writer:
    """That of the model's form."""
    return cards if model.card else lists
