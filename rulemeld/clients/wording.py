"""Each query in words, for the site's log."""

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.spelling import format_number
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.queries import Query

SENTENCES = {
    "Describe": "Its numbers of rows, and the names of its columns and classes",
    "CountValues": "Histograms",
    "CountCategories": "Rows by a hash of their category",
    "NameCategories": "The spellings of common categories",
    "CountMissing": "Rows by class, and their missing cells",
    "CompareColumns": "Which columns it records otherwise than the other sites",
    "CountBuckets": "Rows by class and by a hash of their cells",
    "CountSquares": "Squares of its counts by class and condition",
    "CountRepeats": "Squares of each person's rows by class",
    "CountBins": "Histograms of every column by class, among rows that meet conditions",
    "CountCells": "Rows by class, for each combination of conditions",
    "CountNoisily": "Rows for each combination of conditions",
    "CountHeldOut": "Validation rows by class and deciding rule",
    "CountMatches": "Rows by class and deciding rule",
    "CountPairs": "Pairs of one person's rows, by class and deciding rule",
    "CountJoins": "The rows that rules cover, in their class and in the others",
    "CountModel": "The rows that the shared model gets right",
    "CheckLabels": "How well its labels go with the rules",
    "CrossCheck": "How well its labels go with the shared model",
    "TryRules": "Its own accuracy, and each rule's rows and precision",
    "ScoreRules": "Its own figures for the rules, and its rows by class and missing cells",
    "Train": "Its own rules, and the model that it trained",
    "SumWeights": "The weights of the model that it trained",
    "GrowTree": "The leaves of its own decision tree",
    "HashBackbone": "The hash of its copy of the backbone",
}
ABOUT_IMAGES = "Sums over its images"  # all others
_MOST_LISTED = 8


def sentence(name: str) -> str:
    """What a query of this name asks for."""
    return SENTENCES.get(name, f"{ABOUT_IMAGES} ({name})")


def in_words(query: Query) -> str:
    """Its sentence with the rules that it names, or if those are many, with their columns."""
    clauses = sorted(set(query.clauses()))
    about = query.named_columns()
    if len(clauses) <= _MOST_LISTED:
        about += map(_spell, clauses)
    else:
        about += sorted({condition.column for clause in clauses for condition in clause})
    words = sentence(type(query).__name__)
    if isinstance(query, CountNoisily) and query.classes > 1:
        words += ", by class"
    if (part := getattr(query, "part", None)) in ("test", "all"):
        words += f" ({part} rows)"
    return f"{words}: {'; '.join(about)}" if about else words


def _spell(clause: Clause) -> str:
    """Without a vocabulary, since a query may come before one."""

    def words(condition: Condition) -> str:
        column, op, value = condition
        shown = format_number(value) if isinstance(value, float | int) else value
        return " ".join(filter(None, [column, op, shown]))

    return " and ".join(map(words, clause))
