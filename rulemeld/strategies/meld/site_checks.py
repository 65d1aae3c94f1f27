"""When the search looks for bad sites, and which it has set aside."""

from rulemeld.protocol.federation import Answers
from rulemeld.strategies.meld.bad_sites import find_bad_sites

# How far into the search the sites are checked, and the rules' optimism about one by then.
# Early checks are bolder: a site that is set aside is next judged by rules that never saw it.
_OPTIMISM_BY_PROGRESS = {0.15: 1.5, 0.3: 1.5, 0.45: 1.5, 0.62: 1.0}
_EXTRA_STEPS = 4


class SiteChecks:
    """`extra_steps` is how much longer than planned the search must run for the last check."""

    def __init__(self, steps: int, set_aside: tuple[str, ...], *, enabled: bool) -> None:
        self.set_aside = set_aside
        self.extra_steps = 0
        planned = {round(share * steps): by for share, by in _OPTIMISM_BY_PROGRESS.items()}
        possible = range(1, steps - 1) if enabled else ()
        self._optimism = {step: by for step, by in planned.items() if step in possible}

    def is_due(self, step: int) -> bool:
        """Whether the sites are checked in this step."""
        return step in self._optimism

    def judge(self, step: int, answers: Answers) -> bool:
        """Decide anew which sites are set aside, and return whether that has changed.

        `answers` say how the rules so far do at each site.
        """
        results = {site: answer.results[0] for site, answer in answers.each[0].items()}
        bad = find_bad_sites(results, self.set_aside, self._optimism[step])
        if bad == self.set_aside:
            return False
        self.set_aside = bad
        self._optimism.pop(step + 1, None)  # the search starts over, and has no rules by then
        # Many bad sites, and still not settled: look once more, and leave time after it.
        is_unsettled = step >= max(self._optimism) and 3 * len(bad) >= len(answers.sites)
        if is_unsettled and not self.extra_steps:
            self._optimism[step + _EXTRA_STEPS] = self._optimism[step]
            self.extra_steps = _EXTRA_STEPS
        return True
