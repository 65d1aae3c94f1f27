"""What `site check` tells an operator would leave, and what the site holds every run to."""

from collections.abc import Iterator

from rulemeld.clients import limits
from rulemeld.clients.ledger import Ledger
from rulemeld.clients.limits import Policy
from rulemeld.clients.terms import Terms
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.declared import declared_vocabulary
from rulemeld.data.image_folders import IMAGE, holds_images, own_range
from rulemeld.deployment.site import SiteFolder
from rulemeld.errors import listed
from rulemeld.logic.accounting import DELTA, epsilon_of, rho_of
from rulemeld.logic.schema import Schema, names_in
from rulemeld.protocol.roster import ROSTER, Roster
from rulemeld.settings.run import Settings
from rulemeld.vision.intensity import format_span

MOST_LISTED = 12


def enforced(site: SiteFolder) -> Iterator[str]:
    """The terms of the invitation and of the policy, which no server's setting loosens."""
    terms, policy = Terms.read(site.node_config), site.policy
    invited = terms.invited
    if epsilon := invited.epsilon:
        unit = f"each {invited.group!r}, who counts with one row" if invited.group else "each row"
        yield f"an epsilon of at most {epsilon:g} a run, at a delta of {DELTA:g}, for {unit}"
    else:
        yield "no bound: exact counts leave" + " only once the policy allows it" * (
            not policy.allow_exact
        )
    if (budget := terms.budget(policy)) is not None:
        yield describe_budget(site)
        if terms.sharers > 1:
            alone = epsilon_of(rho_of(budget) * terms.sharers)
            yield (
                f"that budget holds if {terms.sharers} sites of each sum keep their share of the "
                f"noise secret; whatever the others do, it is at most {alone:.1f}"
            )
    if not (terms.sums_securely or policy.require_secure_sums):
        yield "no secure sums: the server may see this site's own counts"
        return
    yield "counts and weights leave only in secure sums"
    if roster := Roster.read(site.folder / ROSTER):
        yield f"the roster is {', '.join(roster.keys)}, with the fingerprint {roster.fingerprint}"
    else:
        yield f"the roster will be that of the first run, unless you copy the study's {ROSTER} here"
    if terms.has_quorum:
        yield (
            "the invitation's network.quorum or fraction-train lets a sum go on without a site, "
            "which can show the server that site's counts"
        )
    else:
        yield "every site on the roster must take part, and at least three"
    if terms.may_set_aside:
        yield "the server can set a site aside in a sum, which shows it that site's counts"
    if not (invited.site_evidence and policy.site_evidence):
        yield "no figures of this site alone, other than those that are listed above"
    elif epsilon:
        yield "to validate rules, this site's own counts may leave unmasked, with all of the noise"


def describe_budget(site: SiteFolder) -> str:
    """What the ledger holds. Epsilons do not add, so what is left is that of one more run."""
    budget, spent = Terms.read(site.node_config).budget(site.policy), Ledger(site.folder).spent
    left = epsilon_of(max(rho_of(budget or 0) - spent, 0))
    return (
        f"a budget of epsilon {budget or 0:g} over all runs: {epsilon_of(spent):.2f} is spent, "
        f"which leaves {left:.2f} for one more"
    )


def outgoing(
    data: ClientDataset, schema: Schema, settings: Settings, policy: Policy
) -> Iterator[str]:
    """All that a run would send."""
    if settings.epsilon:
        used = ", ".join(own.name for own in declared_vocabulary(settings).features)
        yield f"counts of rows with noise, by {data.label!r} and by the codebook's columns: {used}"
        yield "no name, and no exact number of rows"
        return
    columns, is_images = data.train.columns, holds_images(data.train)
    yield f"the numbers of training rows ({len(data.train)}) and test rows ({len(data.test)})"
    classes = limits.common_names(columns[data.label], policy)
    yield f"the label {data.label!r} and its classes: {', '.join(map(repr, classes))}"
    yield "the columns' names and kinds: " + ", ".join(f"{n} ({k})" for n, k in schema.columns)
    if data.group:
        yield f"that {data.group!r} says whose a row is"
    yield "a signed fingerprint, which shows only whether the data has changed"
    if is_images and (span := own_range([data.train, data.test], settings)):
        yield f"the intensity range that the images' tags give: {format_span(span)}"
    for name, style in schema.styles.items():
        yield f"how {name!r} is written: {style}"
    for name, kind in schema.columns:
        if kind in ("text", "yes/no") and not (is_images and name == IMAGE):
            common = limits.common_names(columns[name], policy)
            kept = len(names_in(columns[name])) - len(common)
            shown = listed(common, MOST_LISTED)
            yield f"categories of {name!r}: {shown}; {kept} rarer one(s) stay here"
    yield f"exact counts of rows{' and sums over images' * is_images}, and any weights"
    yield (
        "if a run has rounds or trees: rules learned here, each true of at least "
        f"{policy.min_rows} rows"
    )
    if policy.site_evidence and settings.site_evidence:
        yield (
            "how well the study's rules do here, and its rows by class and missing cells, from "
            f"{policy.min_rows} rows on"
        )
        yield "which columns are plainly recorded otherwise here than at the other sites"
