"""A site's privacy ledger: one file for each noisy answer, with what it cost.

The charge and the answer are one write, which is on the disk before the answer leaves.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rulemeld.clients.limits import Refusal
from rulemeld.logic.accounting import epsilon_of, rho_of
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.queries import Part, RunConfig
from rulemeld.storage import Stored, read_stored, write_atomically

LEDGER_VERSION = 1
LEDGER = "ledger"


class Charge(Stored):
    """An `account`'s rows are split in one way. `data` is the hash of the site's file."""

    format_version: int = LEDGER_VERSION
    account: str
    part: Part
    rho: float = Field(gt=0)
    data: str
    counts: tuple[int, ...]


class Ledger:
    """It is read anew each time, so a restart changes nothing."""

    def __init__(self, site_folder: Path) -> None:
        self._folder = site_folder / LEDGER

    @property
    def spent(self) -> float:
        """The rho of all runs so far."""
        return _total(self._charges())

    def answer(
        self,
        config: RunConfig,
        query: CountNoisily,
        cohort: Sequence[str],
        table: Path,
        budget: float,
        draw: Callable[[], NDArray[np.int64]],
    ) -> NDArray[np.int64]:
        """Return the answer that these sites' sum had before, or else draw one and charge for it.

        All sites know a question by the same hash. If one drew new noise while the others repeated
        theirs, the server could average it away.
        """
        with table.open("rb") as rows:  # whole, or a server could find the column that changed
            data = hashlib.file_digest(rows, "sha256").hexdigest()
        asked = _hash(config.model_dump_json(), query.model_dump_json(), sorted(cohort))
        if (file := self._folder / f"{asked}.json").exists():
            charge = read_stored(file, Charge, LEDGER_VERSION)
            if charge.data != data:
                raise Refusal("its data has changed since it answered this. Give another seed")
            return np.array(charge.counts, np.int64)
        account = _hash(config.settings.model_dump_json(), query.account)
        charge = Charge(account=account, part=query.part, rho=query.rho, data=data, counts=())
        self._check(charge, config.settings.epsilon or 0, budget)
        counts = draw()
        self._keep(file, charge.model_copy(update={"counts": tuple(counts.tolist())}))
        return counts

    def _check(self, new: Charge, epsilon: float, budget: float) -> None:
        """A run is refused at once if the budget would not see it through."""
        charges = self._charges()
        if _total([new, *(c for c in charges if c.account == new.account)]) > rho_of(epsilon):
            raise Refusal(f"the run asks for more than its epsilon of {epsilon:g} allows")
        left = rho_of(budget) - _total(c for c in charges if c.account != new.account)
        if rho_of(epsilon) > left:
            raise Refusal(
                f"its budget, an epsilon of {budget:g} over all runs, leaves "
                f"{epsilon_of(max(left, 0)):.2f} for this one. Its operator can raise max-epsilon"
            )

    def _charges(self) -> list[Charge]:
        return [read_stored(file, Charge, LEDGER_VERSION) for file in self._folder.glob("*.json")]

    def _keep(self, file: Path, charge: Charge) -> None:
        self._folder.mkdir(exist_ok=True)
        # Its counts have only this site's share of the noise.
        write_atomically(file, charge.model_dump_json(), secret=True)
        for path in (file, self._folder, self._folder.parent):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)


def _total(charges: Iterable[Charge]) -> float:
    """No row is both a training row and a test row, so an account costs the dearer of the two."""
    train, test = Counter[str](), Counter[str]()
    for charge in charges:
        train.update({charge.account: charge.rho * (charge.part != "test")})
        test.update({charge.account: charge.rho * (charge.part != "train")})
    return (train | test).total()


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
