"""Whether a cached copy is still whole. A cleaner of /tmp removes old files one by one."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from functools import partial

from executor.errors import SkerryError
from executor.interface import Executor
from executor.transient import is_transient, retry
from nm.core.localization.resource_cache import CachedResource
from nm.worker.scripts import run_script

_SECONDS = 60
# A count holds for this long for each file, so that a large environment is not walked for every
# container: one of 50,000 files is, every 50 seconds at most.
_SECONDS_A_FILE = 0.001
# No fetched file can be written, so what a job has added, such as a .pyc, hides no loss.
_FETCHED = ("!", "-type", "d", "(", "-type", "l", "-o", "!", "-perm", "-u+w", ")")


async def damaged(copies: Sequence[CachedResource], executor: Executor) -> list[CachedResource]:
    found = await retry("look at cached files", partial(asyncio.to_thread, _vanished, copies))
    for cached in copies:
        due = time.monotonic() >= cached.counted_at + cached.files * _SECONDS_A_FILE
        if cached.files and due and cached not in found:
            # The containers of a burst share one count, which outlives any that is stopped.
            if cached.counting is None or cached.counting.done():
                cached.counting = asyncio.create_task(_has_lost_files(cached, executor))
            if await asyncio.shield(cached.counting):
                found.append(cached)
    return found


def _vanished(copies: Iterable[CachedResource]) -> list[CachedResource]:
    gone = []
    for cached in copies:
        try:
            os.lstat(cached.path)
        except PermissionError:
            continue  # A user's cache can be closed to the daemon.
        except OSError as error:
            if is_transient(error):
                raise
            gone.append(cached)
    return gone


async def _has_lost_files(cached: CachedResource, executor: Executor) -> bool:
    """Count them as their owner. A count that fails says nothing about the copy."""
    command = ["/usr/bin/find", str(cached.path.absolute()), *_FETCHED, "-printf", "."]
    with contextlib.suppress(SkerryError, OSError, MemoryError, RuntimeError):
        if cached.key.user is not None:
            command = executor.fetcher_command(cached.key.user, command)
        status, dots = await run_script(command, _SECONDS, output_bytes=cached.files)
        if status == 0 and len(dots) < cached.files:
            return True
    cached.counted_at = time.monotonic()
    return False
