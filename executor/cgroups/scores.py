"""The order in which the kernel kills when all containers together reach their cap.

The kernel kills the process with the most memory, after adding a thousandth of the cap for each
point of its OOM score. So a process with 1,000 points goes before any that has none.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from executor import victims
from executor.cgroups.kernel.group import Group
from executor.cgroups.policy import Allowance
from executor.errors import SkerryError
from executor.usage import procfs

log = logging.getLogger(__name__)

Score = Callable[[Path, Sequence[procfs.Stat], int], None]
"""Sets the OOM score of some processes of a cgroup, whoever owns them. It may block."""

_FIRST = 1000
# Short of that, because the kernel also counts mapped files for which other groups are charged.
_OWNER_AT_ITS_SIZE = 900


def oom_score(allowance: Allowance, held_bytes: int, cap_bytes: int | None) -> int:
    limits = allowance.limits
    if limits.expendable:
        return _FIRST
    if not (cap_bytes and limits.memory_bytes and allowance.may_exceed_its_size):
        return 0
    if victims.is_beyond_its_size(limits, held_bytes):
        return _FIRST
    # It may go beyond its size unseen. With this score, what counts is by how much it has.
    return max(0, _OWNER_AT_ITS_SIZE - _FIRST * limits.memory_bytes // cap_bytes)


class OomScore:
    """The score of one container's processes, which each hands down to its children."""

    def __init__(self, group: Group, write: Score | None, *, capped: bool) -> None:
        self._group = group
        self._write = write
        self._confirmed = None if capped else 0
        self._failed = False
        self._lock = threading.Lock()

    def set(self, score: int, *, recheck: bool = False) -> None:
        """This blocks, unless the score is known to be set. A failure is left to the next call."""
        with self._lock:
            if not self._write or (score == self._confirmed and not recheck):
                return
            self._confirmed = None
            try:
                processes = filter(None, map(procfs.read_stat, self._group.processes()))
                wrong = [
                    it
                    for it in processes
                    if (recheck and it.hidden) or procfs.oom_score(it) not in (score, None)
                ]
                if wrong:
                    # A fork that is under way copies the old score, so the next call looks again.
                    self._write(self._group.directories[0], wrong, score)
                else:
                    self._confirmed = score
            except (SkerryError, OSError) as error:
                if not self._failed:
                    name = self._group.directories[0].name
                    log.warning("cannot set the OOM score of %s yet: %s", name, error)
                self._failed = True
