"""A table with its title and notes, as text, CSV and LaTeX."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rulemeld.logic.grammar import quote
from rulemeld.progress import log
from rulemeld.runs.exports import csv_file, escape_latex
from rulemeld.runs.summary import format_table

Value = str | float | bool | None

_SIGNS = {"and": r"\land", "or": r"\lor", "<=": r"\leq", ">=": r"\geq", "!=": r"\neq"}
# A name that holds a keyword or an operator is in quotes, which are passed over.
_PIECES = re.compile(r'("(?:[^"\\]|\\.)*"| (?:and|or|[<>!]?=|[<>]) )')
_WIDEST_NAME = 16  # characters; LaTeX wraps a column of longer ones


@dataclass(frozen=True)
class View:
    """`notes` say how to read the table, and `lacks` what the run cannot give, and why.

    `digits` is the format in which people see a float.
    """

    title: str
    columns: tuple[str, ...]
    lines: Sequence[Sequence[Value]]
    notes: Sequence[str] = ()
    lacks: Sequence[str] = ()
    digits: str = ".3f"

    def warn(self) -> None:
        """Log what the run lacks."""
        for lack in self.lacks:
            log.warning("%s", lack)

    def text(self) -> str:
        """Aligned columns, with the notes below them."""
        lines = [[_plain(value) for value in line] for line in self.lines]
        table = format_table([name.replace("_", " ") for name in self.columns], lines, self.digits)
        notes = [textwrap.fill(note, 100) for note in (*self.notes, *self.lacks)]
        return "\n".join([f"# {_plain(self.title)}", table, "", *notes, ""])

    def csv(self) -> str:
        """The columns' names and the lines, with every digit."""
        return csv_file([self.columns, *self.lines])

    def latex(self) -> str:
        """A `longtable`, in which a rule has the whole width under its figures.

        As in LR-XFL's Table 3, a site whose rule was selected is in bold.
        """
        names, body = [name for name in self.columns if name != "rule"], []
        for line in self.lines:
            values = dict(zip(self.columns, line, strict=True))
            cells = {name: self._latex(name, values[name]) for name in names}
            if values.get("selected"):
                cells["site"] = rf"\textbf{{{cells['site']}}}"
            row = " & ".join(rf"\raggedright {cell}" for cell in cells.values())
            if values.get("rule"):
                rule = r"\raggedright\leftskip=1em " + self._latex("rule", values["rule"])
                box = r"\rlap{\parbox[t]{\linewidth}{" + rule + r"\strut}}"
                # In a `p` column, \linewidth would be that column's. The star bars a page break.
                row += " \\tabularnewline*\n" + r"\multicolumn{1}{@{}l}{" + box + "}"
            body.append(row)
        alignment = "".join(map(_alignment, list(zip(*self.lines, strict=True))[: len(names)]))
        headings = (r"\shortstack{\strut " + name.replace("_", r"\\") + "}" for name in names)
        return "\n".join(
            [
                r"% Needs \usepackage{longtable}.",
                *(f"% {_plain(note)}" for note in (self.title, *self.notes, *self.lacks)),
                r"{\footnotesize\setlength{\tabcolsep}{3pt}\LTleft=0pt\LTright=0pt",
                r"\begin{longtable}{@{\extracolsep{\fill}}" + alignment + "@{}}",
                *(r"\hline", " & ".join(headings) + r" \\", r"\hline", r"\endhead"),
                *(rf"{line} \tabularnewline" for line in body),
                *(r"\hline", r"\end{longtable}}", ""),
            ]
        )

    def _latex(self, column: str, value: Value) -> str:
        if value is None:
            return "--"
        if not isinstance(value, str | bool):
            return f"${value:{self.digits if isinstance(value, float) else ''}}$"
        text = str(_plain(value))
        pieces = _PIECES.split(text) if column in ("rule", "predicate") else [text]
        for position, piece in enumerate(pieces):
            if position % 2 and not piece.startswith('"'):
                pieces[position] = f" ${_SIGNS.get(piece.strip(), piece.strip())}$ "
            else:
                pieces[position] = escape_latex(piece).replace(r"\_", r"\_\allowbreak{}")
        return "".join(pieces)


def _plain(value: Value) -> Value:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return quote(value) if isinstance(value, str) and not value.isprintable() else value


def _alignment(values: Sequence[Value]) -> str:
    if not (lengths := [len(value) for value in values if isinstance(value, str)]):
        return "r"
    return r"p{0.2\linewidth}" if max(lengths) > _WIDEST_NAME else "l"
