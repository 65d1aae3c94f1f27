"""A site's policy, and what it takes out of the site's data, queries and answers.

The policy never travels, so no server can change it.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from rulemeld.data.conform import recode
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import IMAGE, holds_images
from rulemeld.errors import InputError
from rulemeld.learners.backbone import HashBackbone
from rulemeld.learners.base import Site
from rulemeld.logic.formulas import Clause
from rulemeld.logic.rows import Rows
from rulemeld.logic.spelling import distinct_names, key_for, name_key
from rulemeld.logic.table import Column, Table
from rulemeld.progress import log
from rulemeld.protocol.columns import CategoryNames, Description
from rulemeld.protocol.queries import Payload, Query, RunConfig
from rulemeld.protocol.scoring import CountJoins
from rulemeld.protocol.searching import CountBins
from rulemeld.protocol.training import Tree, Update
from rulemeld.settings.loading import read_file
from rulemeld.settings.tables import Section

POLICY_VERSION = 2
POLICY_FILE = "policy.toml"


class Policy(Section):
    """A site's `policy.toml`. docs/privacy.md explains each key."""

    allow_exact: bool = False
    max_epsilon: float | None = Field(default=None, ge=0, le=1000)
    columns: tuple[str, ...] | None = None
    min_rows: int = Field(default=5, ge=1)
    max_rule_length: int | None = Field(default=None, ge=1)
    max_questions: int | None = Field(default=None, ge=0)
    require_secure_sums: bool = False
    site_evidence: bool = True


def load_policy(folder: Path) -> Policy:
    """Read the policy in a site's folder."""
    return read_file(Policy, folder / POLICY_FILE, POLICY_VERSION)


class Refusal(Exception):
    """The policy forbids this. The text goes to the server, so it holds nothing from the data."""


class Misfit(InputError):
    """Bad input whose text may go to the server, because it repeats only the server's words."""


def tighten(config: RunConfig, policy: Policy) -> RunConfig:
    """Let the site work to the stricter of the study's settings and its own."""
    settings, ddt = config.settings, config.settings.ddt
    depth = min(ddt.max_depth, policy.max_rule_length or ddt.max_depth)
    stricter = {
        "min_count": max(settings.min_count, policy.min_rows),
        "ddt": ddt.model_copy(update={"max_depth": depth}),
    }
    return config.model_copy(update={"settings": settings.model_copy(update=stricter)})


def check_columns(names: Iterable[str], policy: Policy) -> None:
    """Refuse a column that the policy does not list."""
    if policy.columns is not None:
        allowed = set(map(name_key, policy.columns))
        for name in names:
            if name_key(name) not in allowed:
                raise Refusal(f"its policy does not allow the column {name!r}")


def check_backbone(name: object, config: RunConfig) -> None:
    """A backbone's name can be a path, so only the one in the settings is opened."""
    if name is None:
        return
    from rulemeld.learners.visionlogic.learner import DEFAULT_BACKBONE

    if name != (config.settings.backbone or DEFAULT_BACKBONE):
        raise Refusal("it opens no backbone but the study's")


def forbidden_columns(table: Table, policy: Policy) -> list[str]:
    """The columns that the policy does not list. They serve only to split the rows."""
    if policy.columns is None:
        return []
    allowed = set(map(name_key, [*policy.columns, *[IMAGE] * holds_images(table)]))
    return [name for name in table.columns if name_key(name) not in allowed]


def without_unnamed_classes(
    data: ClientDataset, classes: Collection[str], policy: Policy
) -> ClientDataset:
    """Leave out the rows of a class that is too rare here to be named, and that no one else has."""
    key = key_for(classes)
    known = set(map(key, [*classes, *common_names(data.train.columns[data.label], policy)]))

    def kept(table: Table) -> Table:
        text = table.columns[data.label].as_text()
        is_known = np.array([key(name) in known for name in text.names], np.bool_)[text.values]
        if is_known.all():
            return table
        log.warning("Left out %d row(s) whose class is rarer than min-rows.", (~is_known).sum())
        return table.take(is_known)

    return replace(data, train=kept(data.train), test=kept(data.test))


def common_names(column: Column, policy: Policy) -> tuple[str, ...]:
    """The spellings that may be sent: one for each category with enough rows, and common ones."""
    text = column.as_text()
    counts = np.bincount(text.values + 1, minlength=len(text.names) + 1)[1:]
    names = [name for name, count in zip(text.names, counts, strict=True) if count]
    categories = distinct_names(names, key_for(names))
    codes = recode(Column.of_text(text.names), categories).values
    totals = np.bincount(codes, weights=counts, minlength=len(categories) + 1)
    is_common = (totals[codes] >= policy.min_rows) & (counts > 0)
    return tuple(name for name, common in zip(text.names, is_common, strict=True) if common)


def check_query(query: Query, site: Site, policy: Policy) -> None:
    """Refuse a query about a forbidden column, file name or backbone, or with too long a rule."""
    named = query.named_columns()
    named += (condition.column for clause in query.clauses() for condition in clause)
    if holds_images(site.data.train) and IMAGE in map(name_key, named):
        raise Refusal("it says nothing about the names of its image files")
    if site.learner.reads_tables:
        check_columns(named, policy)
    if isinstance(query, HashBackbone):
        check_backbone(query.name, site.config)
    limit = policy.max_rule_length
    if limit is not None and (length := _longest_clause(query)) > limit:
        raise Refusal(f"its policy allows {limit} condition(s) in a rule, not {length}")


def trim(answer: Payload, site: Site, policy: Policy) -> Payload:
    """Take out the names and clauses that rest on too few rows, and clauses that are too long."""
    if isinstance(answer, Description):
        return _trim_description(answer, site, policy)
    if isinstance(answer, CategoryNames):
        names = {}
        for name, found in answer.names.items():
            common = set(common_names(site.column(name), policy))
            names[name] = tuple(filter(common.__contains__, found))
        return CategoryNames(names=names)
    if isinstance(answer, Update):
        return _trim_proposals(answer, site.rows("train"), policy)
    if isinstance(answer, Tree):
        return _trim_leaves(answer, site.rows("train"), policy)
    if not all(_may_leave(clause, site.rows("train"), policy) for clause in answer.clauses()):
        raise Refusal("the answer holds a rule that its policy keeps back")
    return answer


def _trim_description(description: Description, site: Site, policy: Policy) -> Description:
    table, group = description.table, description.group
    common = set(common_names(site.column(site.data.label), policy))
    if not (classes := tuple(name for name in table.classes if name in common)):
        raise Refusal(f"no class has the {policy.min_rows} rows that its policy asks for")
    styles = dict(table.styles)
    for name, style in table.styles.items():  # an order of categories names them all
        if style.order and set(style.order) - set(common_names(site.column(name), policy)):
            styles[name] = replace(style, order=())
    changes: dict[str, object] = {"table": replace(table, classes=classes, styles=styles)}
    if group and policy.columns and name_key(group) not in map(name_key, policy.columns):
        changes |= {"group": site.config.settings.group, "copies": True}  # the server's own name
    return description.model_copy(update=changes)


def _trim_proposals(update: Update, rows: Rows, policy: Policy) -> Update:
    """The loss and the ballots' measures are evidence about this site alone."""
    proposals, is_shown = [], policy.site_evidence and rows.size >= policy.min_rows
    for proposal in update.rules:
        if formula := tuple(c for c in proposal.formula if _may_leave(c, rows, policy)):
            is_backed = is_shown and rows.of_class[proposal.label].bit_count() >= policy.min_rows
            blanks = {} if is_backed else {"diagonality": None, "exclusivity": None}
            proposals.append(proposal.model_copy(update={"formula": formula, **blanks}))
    loss = update.loss if is_shown else None
    return update.model_copy(update={"rules": tuple(proposals), "loss": loss})


def _trim_leaves(tree: Tree, rows: Rows, policy: Policy) -> Tree:
    leaves = tree.rules.rules
    sizes = np.bincount(rows.first_match(tree.rules.clauses), minlength=len(leaves))
    kept = tuple(
        leaf
        for leaf, size in zip(leaves, sizes, strict=False)
        if size >= policy.min_rows and _may_leave(leaf.clause, rows, policy)
    )
    return Tree(rows=tree.rows, rules=tree.rules._replace(rules=kept))


def _may_leave(clause: Clause, rows: Rows, policy: Policy) -> bool:
    is_short = policy.max_rule_length is None or len(clause) <= policy.max_rule_length
    return is_short and rows.matching(clause).bit_count() >= policy.min_rows


def _longest_clause(query: Query) -> int:
    """A histogram adds a condition to its clause, and AND joins several clauses into one."""
    longest = max(map(len, query.clauses()), default=0)
    if isinstance(query, CountBins):
        grown = (len(clause) + 1 for r in query.regions for clause in r.clauses)
        longest = max(longest, max(grown, default=0))
    if isinstance(query, CountJoins):
        for _, connector, members in query.joins:
            if connector == "and":
                parts = (max(map(len, query.formulas[member]), default=0) for member in members)
                longest = max(longest, sum(parts))
    return longest
