"""Make a run respect an expert's edits."""

from collections.abc import Mapping

from rulemeld.data.edits_file import read_edits
from rulemeld.errors import suggest
from rulemeld.logic.constraints import Constraints, constrain
from rulemeld.logic.edits import Edits
from rulemeld.logic.grammar import format_rule
from rulemeld.logic.metrics import macro_f1
from rulemeld.logic.rules import RuleList, distinct, normal
from rulemeld.logic.scorecard import Form
from rulemeld.logic.spelling import name_key
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.columns import Description
from rulemeld.protocol.federation import Scorer
from rulemeld.protocol.scoring import CountMatches
from rulemeld.settings.run import Settings


def edits_of(settings: Settings) -> Edits:
    """Those in the file that the settings name, or else none."""
    return Edits("") if settings.edits is None else read_edits(settings.edits)


def hide_banned(
    descriptions: Mapping[str, Description], settings: Settings, edits: Edits, reads_tables: bool
) -> tuple[dict[str, Description], Settings]:
    """Make the sites seem to lack the banned columns, so that nothing is learned about those.

    The settings that are returned drop them. Where sites hold images, most columns exist only
    once the vocabulary is agreed, so an unknown name is no error yet.
    """
    tables = [description.table for description in descriptions.values()]
    names = {name_key(name): name for table in tables for name in table.names}
    aliases = {name_key(a): name_key(n) for a, n in _display_names(settings).items()}
    hidden = {}
    for line in edits.column_bans:
        key = name_key(line.rest)
        key = key if key in names else aliases.get(key, key)
        if key == name_key(tables[0].label):
            raise edits.error(line, f"{line.rest!r} is the label, so it cannot be banned")
        if key in names:
            hidden[key] = names[key]
        elif reads_tables and key not in map(name_key, settings.drop):
            advice = suggest(line.rest, names.values())
            raise edits.error(line, f"there is no column {line.rest!r}. {advice}")
    if not hidden:
        return dict(descriptions), settings
    drop = tuple(dict.fromkeys([*settings.drop, *hidden.values()]))
    seen = {
        site: description.model_copy(update={"table": description.table.without(hidden)})
        for site, description in descriptions.items()
    }
    return seen, settings.model_copy(update={"drop": drop})


def constraints_of(edits: Edits, vocabulary: Vocabulary, settings: Settings) -> Constraints:
    """Look the edits' names up, once the vocabulary is agreed."""
    return constrain(edits.resolve(vocabulary, hidden=dropped_columns(settings)))


def dropped_columns(settings: Settings) -> dict[str, str]:
    """The columns that a run leaves out, banned ones too, by name and by display name."""
    dropped = set(map(name_key, settings.drop))
    shown = {a: name for a, name in _display_names(settings).items() if name_key(name) in dropped}
    return shown | {name: name for name in settings.drop}


def pin_and_ban(found: RuleList, constraints: Constraints) -> RuleList:
    """Put the pinned rules first, and leave out the banned ones."""
    allowed = filter(constraints.allows, found.rules)
    return found._replace(rules=distinct([*constraints.pinned, *allowed]))


def admit_offered(found: RuleList, constraints: Constraints, scorer: Scorer) -> RuleList:
    """Try each offered rule first and last in the list, and keep it where it raises macro-F1."""
    pins = len(constraints.pinned)
    for rule in constraints.offered:
        if normal(rule) in map(normal, found.rules):
            continue
        last = (*found.rules, rule)
        first = (*found.rules[:pins], rule, *found.rules[pins:])
        lists = [found, found._replace(rules=last), found._replace(rules=first)]
        totals = scorer.total(*(CountMatches(ordered=rules.clauses) for rules in lists))
        scores = [macro_f1(r.confusion(total)) for r, total in zip(lists, totals, strict=True)]
        found = lists[scores.index(max(scores))]
    return found


def warn_of_declined(found: Form, constraints: Constraints, vocabulary: Vocabulary) -> None:
    """Tell the expert of each added rule that the run did not keep."""
    kept = set(map(normal, found.rules))
    for rule in constraints.offered:
        if normal(rule) not in kept:
            log.warning(
                "The added rule `%s` was tried and not kept. Pin it to keep it regardless.",
                format_rule(rule, vocabulary),
            )


def _display_names(settings: Settings) -> dict[str, str]:
    return {c.display_name: name for name, c in settings.columns.items() if c.display_name}
