"""A table with its title and notes, as text, CSV and LaTeX."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rulemeld.logic.grammar import quote
from rulemeld.progress import log
from rulemeld.protocol.figures import Estimate
from rulemeld.runs.exports import csv_file
from rulemeld.runs.forms.notation import escape_latex
from rulemeld.runs.summary import format_table

Value = str | float | bool | Estimate | None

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
        lines = [[self._spelled(value) for value in line] for line in self.lines]
        table = format_table([name.replace("_", " ") for name in self.columns], lines, self.digits)
        notes = [textwrap.fill(note, 100) for note in (*self.notes, *self.lacks)]
        return "\n".join([f"# {_plain(self.title)}", table, "", *notes, ""])

    def without(self, *columns: str) -> "View":
        """The same table, less these columns."""
        kept = [place for place, name in enumerate(self.columns) if name not in columns]
        lines = [[line[place] for place in kept] for line in self.lines]
        return replace(self, columns=tuple(self.columns[place] for place in kept), lines=lines)

    def flat(self) -> "View":
        """The same table, with two more columns for each that holds intervals."""
        is_wide = [
            any(isinstance(own, Estimate) for own in column)
            for column in zip(*self.lines, strict=True)
        ]
        if not any(is_wide):
            return self
        columns = (
            name + end
            for name, wide in zip(self.columns, is_wide, strict=True)
            for end in ("", "_low", "_high")[: 1 + 2 * wide]
        )
        lines = [
            [
                part
                for own, wide in zip(line, is_wide, strict=True)
                for part in _parts(own)[: 1 + 2 * wide]
            ]
            for line in self.lines
        ]
        return replace(self, columns=tuple(columns), lines=lines)

    def csv(self) -> str:
        """The columns' names and the lines, with every digit."""
        flat = self.flat()
        return csv_file([flat.columns, *flat.lines])

    def _spelled(self, value: Value) -> object:
        if isinstance(value, Estimate):
            return f"{value.value:{self.digits}} ({value.low:z.2f} to {value.high:z.2f})"
        return _plain(value)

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
        alignment = alignment or "l" * len(names)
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
        if isinstance(value, Estimate):
            interval = rf"\scriptsize $({value.low:z.2f}, {value.high:z.2f})$"
            stacked = rf"${value.value:{self.digits}}$\\{interval}"
            return r"\begin{tabular}[t]{@{}r@{}}" + stacked + r"\end{tabular}"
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


def _parts(value: Value) -> tuple[Value, Value, Value]:
    return (
        (value.value, value.low, value.high) if isinstance(value, Estimate) else (value, None, None)
    )


def _plain(value: Value) -> Value:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return quote(value) if isinstance(value, str) and not value.isprintable() else value


def _alignment(values: Sequence[Value]) -> str:
    if not (lengths := [len(value) for value in values if isinstance(value, str)]):
        return "r"
    return r"p{0.2\linewidth}" if max(lengths) > _WIDEST_NAME else "l"
