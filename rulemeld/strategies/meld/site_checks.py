"""When the search looks for bad sites, and which it has set aside."""

from rulemeld.protocol.answers import Answers
from rulemeld.strategies.meld.bad_sites import find_bad_sites

# How far into the search the sites are checked, and how much the rules may flatter one by then.
# Early checks are bolder: a site that is set aside is next judged by rules that never saw it.
_FLATTERY_BY_SHARE = {0.15: 1.5, 0.3: 1.5, 0.45: 1.5, 0.62: 1.0}
_EXTRA_STEPS = 4


class SiteChecks:
    """`extra_steps` is how much longer than planned the search must run for the last check."""

    def __init__(self, steps: int, *, enabled: bool) -> None:
        self.set_aside: tuple[str, ...] = ()
        self.extra_steps = 0
        planned = {round(share * steps): by for share, by in _FLATTERY_BY_SHARE.items()}
        possible = range(1, steps - 1) if enabled else ()
        self._flattery = {step: by for step, by in planned.items() if step in possible}

    def is_due(self, step: int) -> bool:
        return step in self._flattery

    def judge(self, step: int, answers: Answers) -> bool:
        """Decide anew which sites are set aside, and return whether that has changed.

        `answers` say how the rules so far do at each site.
        """
        results = {site: answer.results[0] for site, answer in answers.each[0].items()}
        bad = find_bad_sites(results, self.set_aside, self._flattery[step])
        if bad == self.set_aside:
            return False
        self.set_aside = bad
        self._flattery.pop(step + 1, None)  # the search starts over, and has no rules by then
        # Many bad sites, and still not settled: look once more, and leave time after it.
        is_unsettled = step >= max(self._flattery) and 3 * len(bad) >= len(answers.sites)
        if is_unsettled and not self.extra_steps:
            self._flattery[step + _EXTRA_STEPS] = self._flattery[step]
            self.extra_steps = _EXTRA_STEPS
        return True
