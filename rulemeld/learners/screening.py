"""Keep out of the vocabulary whatever would tell the sites apart, and not the classes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from rulemeld.errors import InputError, listed, suggest
from rulemeld.logic.schema import Schema
from rulemeld.logic.spelling import as_number, key_for, name_key
from rulemeld.progress import log
from rulemeld.protocol.columns import Description, Habit

# A habit at sites with fewer of the rows costs only their values, and not everybody's.
_SMALL_SHARE = 0.08
_MOST_NAMED = 5
_MISFITS: dict[Habit | None, str] = {
    "scale": "is on another scale",
    "coding": "is coded in another way",
    "missing code": "has a number such as -9, 0 or 999 for a missing value",
}
_HABITS: dict[Habit | None, str] = {
    None: "is absent",
    "missing": "is missing far more often",
    "recorded": "is recorded far more often",
    "constant": "has one value in every row",
}

Findings = dict[str, dict[str, Habit | None]]
"""By column and site, what is wrong with it there. None means that the site lacks the column."""


def absent_columns(descriptions: Mapping[str, Description], schema: Schema) -> Findings:
    """Where each column is lacking. A site that lacks most of them has some other table."""
    held = {
        site: {name_key(name): name for name in description.table.names}
        for site, description in descriptions.items()
    }
    holders = Counter(key for names in held.values() for key in names)
    usual = [name for name in schema.names if 2 * holders[name_key(name)] > len(held)]
    for site, own in held.items():
        expected = usual or schema.names
        lacking = [name for name in expected if name_key(name) not in own]
        if 2 * len(lacking) > len(usual):
            raise InputError(
                f"{site} has no column {listed(lacking)}, which other sites have. "
                f"{suggest(lacking[0], own.values())} A mapping can rename its columns."
            )
        rare = [name for key, name in own.items() if 2 * holders[key] <= len(held)]
        for name in (name for name in schema.names if name_key(name) not in own):
            if rare and (hint := suggest(name, rare)).startswith("Did"):
                log.warning("%s has no column %r. %s A mapping can rename it.", site, name, hint)
    found: Findings = {
        name: {site: None for site, names in held.items() if name_key(name) not in names}
        for name in schema.names
    }
    return {name: sites for name, sites in found.items() if sites}


def screen(
    findings: Findings, site_rows: Mapping[str, int], least_sites: int
) -> tuple[set[str], dict[str, tuple[str, ...]]]:
    """Return the columns to leave out, and for others the sites at which to blank them."""
    left_out, blanked, rows = set(), {}, sum(site_rows.values())
    for name, found in findings.items():
        if {None, "missing"} & set(found.values()):  # which is why the others seem to have more
            found = {site: habit for site, habit in found.items() if habit != "recorded"}
        if len(found) > 1:  # of two codings, that of most rows is the study's
            found = {s: h for s, h in found.items() if h != "coding" or 2 * site_rows[s] <= rows}
        affected = sum(site_rows[site] for site in found)
        with_habit = sum(site_rows[site] for site, habit in found.items() if habit in _HABITS)
        are_few_left = 2 * affected > rows or len(site_rows) - len(found) < least_sites
        keep = f"columns.{name}.keep=true"
        if with_habit > _SMALL_SHARE * rows or are_few_left:
            left_out.add(name)
            log.warning(
                "Left out the column %r, by which rules would tell the sites apart: it %s. "
                "Mend it with a mapping, or keep it as it is with %s.",
                *(name, _described(found), keep),
            )
        else:
            blanked[name] = tuple(found)
            log.warning(
                "The column %r %s, so no rule uses its values from there. Mend it with a mapping, "
                "or keep them as they are with %s.",
                *(name, _described(found), keep),
            )
    return left_out, blanked


def _described(found: Mapping[str, Habit | None]) -> str:
    phrases = _MISFITS | _HABITS
    sites = {kind: [site for site, habit in found.items() if habit == kind] for kind in phrases}
    return ", and ".join(f"{phrases[k]} at {_named(at)}" for k, at in sites.items() if at)


def _named(sites: Sequence[str]) -> str:
    more = f" and {len(sites) - _MOST_NAMED} more" if len(sites) > _MOST_NAMED else ""
    return ", ".join(sites[:_MOST_NAMED]) + more


def check_classes(label: str, classes: Mapping[str, Sequence[str]]) -> None:
    """Stop at a site whose classes seem to be the others' under other names.

    Sites may also just hold different classes. That is taken to be so where no two have one in
    common, and where the codebook lists the classes.
    """
    key = key_for(*classes.values())
    keys = {site: frozenset(map(key, names)) for site, names in classes.items()}
    holders = Counter(found for held in keys.values() for found in held)
    alike = Counter(keys.values())
    for site, own in sorted(keys.items(), key=lambda item: alike[item[1]]):
        usual = next((other for other, _ in alike.most_common() if other != own), None)
        if usual is None or alike[usual] < alike[own]:
            continue
        is_stranger = all(holders[found] == alike[own] for found in own)
        is_pair = len(keys) == 2 and len(own) == len(usual) <= 3
        is_confirmed = is_pair or any(holders[found] > 1 for found in usual)
        if _is_shifted(own, usual) or (
            is_stranger
            and (_are_numbers(own) != _are_numbers(usual) or (len(own) > 1 and is_confirmed))
        ):
            other = next(name for name, found in keys.items() if found == usual)
            raise InputError(
                f"The label {label!r} is {listed(classes[site])} at {site}, but "
                f"{listed(classes[other])} at {other}. If they mean the same, recode them in a "
                f"mapping. If not, list all classes as the categories of [columns.{label}]."
            )


def _are_numbers(names: Collection[str]) -> bool:
    return all(as_number(name) is not None for name in names)


def _is_shifted(first: Collection[str], second: Collection[str]) -> bool:
    """Whether one site counts the classes from 0, and the other from 1."""
    counted = [{str(start + n) for n in range(len(first))} for start in (0, 1)]
    return len(first) > 1 and [set(first), set(second)] in (counted, counted[::-1])
