"""meld: LR-XFL rounds, if any, and then a search that asks the sites only for counts that add."""

from dataclasses import replace

from rulemeld.logic.fixed_point import Weights
from rulemeld.progress import log
from rulemeld.strategies import lr_xfl
from rulemeld.strategies.base import Learned, State, Strategy, Task
from rulemeld.strategies.meld.course import Course
from rulemeld.strategies.meld.objective import check_search
from rulemeld.strategies.meld.survey import Survey

_MOST_SEARCHES = 3  # a cleaner vocabulary can show up more bad sites, or clear one


def begin(task: Task, weights: Weights) -> State:
    """Check the settings before any round is played."""
    check_search(task.settings, task.vocabulary, task.constraints)
    return State(weights)


def finish(task: Task, state: State, kind: type[Survey] = Course) -> Learned:
    """Search, with the rules that the sites proposed in LR-XFL's rounds as seeds.

    A vocabulary that was learned from labels is fitted again without the sites that are set aside.
    """
    set_aside = task.barred(lr_xfl.failing_sites(task)) if task.settings.meld.down_weight else ()
    searched, start = None, (task, state)
    for search in range(1, _MOST_SEARCHES + 1):
        task, state = _without(set_aside, task, state) if set_aside else start
        if task is searched:
            break
        checks_sites = task.settings.meld.down_weight and search < _MOST_SEARCHES
        course = kind(task, set_aside, checks_sites=checks_sites)
        rules, curve = course.run(state.proposed(task.constraints))
        # Rules on a column that is blanked at some sites must not be bent to fit those.
        if absent := task.federation.spared(task.vocabulary.blanked_sites(rules.columns)):
            course = kind(task, set_aside, checks_sites=checks_sites, absent=absent)
            rules, curve = course.run(state.proposed(task.constraints))
        learned = Learned(
            rules, state.weights, state.records, curve=curve, balanced=course.is_balanced
        )
        searched, set_aside = task, course.set_aside
    if len(rules.rules) == len(task.constraints.pinned):
        log.warning(
            "No rule%s was found that does better than a search this wide does by chance, by "
            "enough to be worth its conditions.",
            " but the pinned ones" * bool(rules.rules),
        )
    for site in set_aside:
        log.warning(
            "The labels at %s disagree with the other sites', so it was given no weight. "
            "Set meld.down-weight=false to keep it.",
            site,
        )
    return replace(learned, task=task, set_aside=set_aside)


def _without(sites: tuple[str, ...], task: Task, state: State) -> tuple[Task, State]:
    given = state.weights if state.is_given else {}  # the rounds' own average may hold these sites
    kept = {site: site not in sites for site in task.federation.site_rows}
    if (cleaner := task.following(kept, given)) is task:
        return task, state
    begin(cleaner, given)
    return cleaner, replace(state.without_rules(), weights=given)


MELD = Strategy(
    "meld",
    lr_xfl.train_query,
    lr_xfl.aggregate,
    finish,
    begin,
    default_rounds=0,
    least_rounds=0,
    uses_server_table=False,
    controls_size=True,
    judges_sites=True,
)
