"""A running container in its cgroup, by which it is measured and killed, and OOM kills are seen."""

import asyncio
import contextlib
import logging
import resource
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from executor import victims
from executor.cgroups import oom, scores
from executor.cgroups.cap import NodeCap
from executor.cgroups.kernel.group import Group, Kill
from executor.cgroups.policy import Allowance
from executor.errors import SetupError
from executor.interface import Running
from executor.network import client as network
from executor.outcome import NOT_MEASURED, Ending, Exit, ExitStatus, ProcessUsage, Reason, Usage
from executor.spec import ContainerSpec
from executor.transient import is_transient, retry
from executor.units import format_size
from executor.usage import proctree
from executor.usage.idle import IdleUsageCache
from executor.usage.procfs import Stat, resident_memory

log = logging.getLogger(__name__)

_PROCESSES_SHOWN = 10
_RETRY_SECONDS = 5

# The supervisor kills when the grace period is over. It gets this long before the cgroup does.
_SUPERVISOR_KILL_SECONDS = 0.5


class Process(Protocol):
    """What runs in the cgroup, as its executor holds it."""

    launched_at: float

    async def wait(self) -> Exit: ...

    def stop(self) -> None: ...

    def kill(self) -> None: ...

    def signal(self, number: int) -> None: ...


class Confinement(Running):
    """Made before the launch, so that no event is missed. `follow` gives it the process."""

    def __init__(
        self,
        spec: ContainerSpec,
        group: Group,
        allowance: Allowance,
        cap: NodeCap,
        kill: Kill,
        score: scores.Score | None,
    ) -> None:
        self.id = spec.id
        self.group = group
        self.allowance = allowance
        self.launched_at: float | None = None
        """Set while it runs."""

        self._grace_seconds = spec.grace_seconds
        self._cap = cap
        self._score = scores.OomScore(group, score, capped=cap.bytes is not None)
        self._kill_processes = kill
        self._loop = asyncio.get_running_loop()
        self._process: Process | None = None
        self._began = 0.0
        self._exit: Exit | None = None
        self._emptying: asyncio.Task[None] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._asked_to_end = False

        self._last_usage = Usage()
        self._activity = NOT_MEASURED
        self._idle = IdleUsageCache()
        self._most_memory = 0
        self._most_cache = 0
        self._most_processes = 1
        self._counter = oom.KillCounter()
        self._kills: dict[bool, oom.Kill] = {}
        """The latest for its own limit, and the latest for the host's."""
        self._killed_unasked = False
        self._listener: oom.Listener | None = None
        if group.memory:
            alarm = group.memory.alarm(expendable=allowance.limits.expendable)
            self._listener = oom.Listener(alarm, self._check_kills)

    @property
    def oom_score(self) -> int:
        return scores.oom_score(self.allowance, self._last_usage.memory_bytes, self._cap.bytes)

    @property
    def supervisor_kills_group(self) -> bool:
        """Whether its supervisor stands in for the group kill that v1 lacks, daemon or not."""
        return self._makes_way and self.allowance.memory.group_kill

    @property
    def _makes_way(self) -> bool:
        """Whether a kill for another limit than its own is an eviction, and no accident."""
        return self._cap.bytes is not None or self.allowance.limits.expendable

    def rescore(self) -> None:
        """Give its processes their OOM score now. This blocks."""
        self._score.set(self.oom_score, recheck=True)

    def follow(self, process: Process, *, launched_at: float) -> None:
        self._process, self.launched_at = process, launched_at
        self._began = time.monotonic() - (time.time() - launched_at)
        self._try_to_check_kills()

    def release(self) -> None:
        """Stop watching. The container is left as it is."""
        self.launched_at = None
        if self._listener:
            self._listener.close()
            self._listener = None
        for pending in (self._deadline, self._emptying):
            if pending:
                pending.cancel()

    @property
    def polled(self) -> bool:
        return self.allowance.polled

    async def wait(self) -> Exit:
        assert self._process
        if self._exit is None:
            action = f"learn how {self.id} ended"
            exit = await retry(action, self._process.wait)
            attributed = await retry(action, lambda: self._attribute_now(exit))
            await self._kill_until_empty()
            self._exit = await retry(action, lambda: asyncio.to_thread(self._conclude, attributed))
            self.release()
        return self._exit

    def stop(self) -> None:
        if self._process and self.launched_at is not None:
            self._asked_to_end = True
            self._process.stop()
            delay = self._grace_seconds + _SUPERVISOR_KILL_SECONDS
            self._deadline = self._deadline or self._loop.call_later(delay, self.kill)

    def kill(self) -> None:
        if self._process and self.launched_at is not None:
            self._asked_to_end = True
            self._process.kill()
            self._empty()

    def signal(self, number: int) -> None:
        if self._process:
            self._process.signal(number)

    async def pause(self) -> None:
        if self.launched_at is not None:
            await self.group.freeze()

    async def resume(self) -> None:
        await asyncio.to_thread(self.group.thaw)

    def usage(self, processes: proctree.ProcessTable) -> Usage:
        try:
            limit = self.allowance.limits.memory_bytes
            usage = self._idle.get(self.group.processes, self._measure, limit)
            self._score.set(scores.oom_score(self.allowance, usage.memory_bytes, self._cap.bytes))
            if usage is self._last_usage:
                return usage
            # v1 sends no event for a kill by the host's OOM killer.
            if self.group.memory and self.group.memory.oom_kills() > self._counter.kills:
                self._loop.call_soon_threadsafe(self._try_to_check_kills)
                return usage
        except OSError:
            if self.group.existing().directories:
                raise
            return Usage()

        if usage.processes:
            self._last_usage = usage
        return usage

    def pids(self) -> list[int]:
        return self.group.existing().processes()

    def _measure(self, pids: Sequence[int]) -> Usage:
        tree = proctree.read_processes(pids)
        if not self.group.memory or self.allowance.limits.vmem_kills:
            self.hidden = proctree.hidden(tree)
        if self.group.memory:
            rows = _largest(tree)
            virtual = sum(proctree.own_address_space(stat, tree) for stat in tree.values())
            usage = replace(self.group.memory.usage(), virtual_bytes=virtual, processes=rows)
        else:
            usage = proctree.measure(tree, self.allowance.limits.memory_bytes)

        self._most_memory = max(self._most_memory, usage.memory_bytes)
        self._most_cache = max(self._most_cache, usage.cache_bytes)
        self._most_processes = max(self._most_processes, len(tree))
        cpu_seconds = self.group.cpu_seconds() or usage.cpu_seconds
        self._activity = self._activity.or_more(self.group.activity())
        if not (self.group.io and self.group.io.throttles_writeback):
            self._activity = self._activity.or_more(proctree.activity(tree))
        return replace(usage, cpu_seconds=cpu_seconds, activity=self._activity)

    def _empty(self) -> None:
        if self._emptying is None or self._emptying.done():
            self._emptying = asyncio.create_task(self._kill_until_empty())

    async def _kill_until_empty(self) -> None:
        while True:
            try:
                return await retry(
                    f"kill {self.id}", lambda: self.group.empty(self._kill_processes)
                )
            except (SetupError, OSError) as error:
                log.warning("cannot kill %s by its cgroup: %s", self.id, error)
            if self._process:
                self._process.kill()
            await asyncio.sleep(_RETRY_SECONDS)

    def _try_to_check_kills(self) -> None:
        with contextlib.suppress(OSError):  # The next look does it again, and so does `wait`.
            self._check_kills()

    def _check_kills(self) -> None:
        memory, now = self.group.memory, time.monotonic()
        if not (memory and self._listener):
            return
        # Read everything before `record`, which reports each kill only once.
        kills = memory.oom_kills()
        after = memory.usage() if kills > self._counter.kills else Usage()
        own_limit = self._counter.record(
            kills=kills, times_full=self._listener.times_full(), now=now
        )
        if own_limit is None:
            return

        group_kill = self.allowance.memory.group_kill
        if not (group_kill and self._kills):  # After that, the others only follow the first.
            self._kills[own_limit] = oom.Kill(own_limit, now, self._last_usage, after)
            self._killed_unasked = not self._asked_to_end
        if group_kill:
            self._empty()

    async def _attribute_now(self, exit: Exit) -> Exit:
        try:
            # A kill is counted before its victim is gone, so this reading misses none.
            self._check_kills()
        except OSError as error:
            if is_transient(error):
                raise
        return self._attribute(exit)

    def _attribute(self, exit: Exit) -> Exit:
        """Say who ended it. The text for an OOM kill is added later, off the event loop."""
        ago = max(0, time.monotonic() - self._began - exit.wall_seconds)
        for own_limit, ending in (True, _KERNEL_KILL), (False, _EVICTION):
            kill = self._kills.get(own_limit) if own_limit or self._makes_way else None
            if kill and (self.allowance.memory.group_kill or oom.ended_it(kill, exit, ago=ago)):
                stopped = exit.interrupted and not self._killed_unasked
                return replace(exit, ending=ending, interrupted=stopped)

        # A kill by the cgroup can reach the main process before the supervisor has heard of it.
        overtaken = self._asked_to_end and self._emptying and exit.signal == signal.SIGKILL
        return replace(exit, interrupted=True) if overtaken else exit

    def _conclude(self, exit: Exit) -> Exit:
        exit = self._account(exit)
        return replace(exit, counters=exit.counters | network.counters(self.id))

    def _account(self, exit: Exit) -> Exit:
        try:
            counters, cpu_seconds = self.group.counters(), self.group.cpu_seconds()
            left = self.group.memory.usage() if self.group.memory else Usage()
        except OSError as error:
            if is_transient(error):
                raise
            return exit  # The host has restarted, or someone removed the group.

        # The supervisor takes those that died a moment after the main process for leftovers.
        died_together = self._kills and self.allowance.memory.group_kill
        notes = [] if died_together else list(exit.notes)
        if refused := counters.get("forks_refused"):
            notes.append(
                f"It reached its cap of {self.allowance.pids} processes and threads, so "
                f"{refused:.0f} more could not start. The cap is skerry.pids.max, or --pids."
            )

        peak = self._peak(int(counters.get("peak_memory_with_cache_bytes", 0)), left, exit)
        limit = self.allowance.memory.hard_bytes
        ending = exit.ending
        for kill in self._kills.values():
            victim, usage = oom.explain(kill, self.id, limit)
            if not kill.own_limit and ending is _EVICTION:
                held = self._held_at(kill, min(peak, exit.largest_process_bytes))
                cause = f"The node's memory was full, and the kernel chose {victim}."
                ending = victims.eviction(self.allowance.limits, held, by=ending.by, cause=cause)
            elif not kill.own_limit:
                notes.append(
                    f"The kernel killed {victim}, because the host or a cgroup around the "
                    "container ran out of memory. The container's own limit was not the cause."
                )
            elif ending is _KERNEL_KILL and not exit.interrupted:
                ending = replace(ending, message=f"The kernel chose {victim}.", usage=usage)
            else:
                notes.append(
                    f"The container reached its memory limit of {format_size(limit or 0)}, "
                    f"and the kernel killed {victim}."
                )
            peak = max(peak, usage.memory_bytes if kill.own_limit else 0)

        return replace(
            exit,
            ending=ending,
            notes=tuple(notes),
            counters={**exit.counters, **counters},
            cpu_seconds=cpu_seconds or exit.cpu_seconds,
            peak_memory_bytes=peak,
        )

    def _held_at(self, kill: oom.Kill, peak: int) -> Usage:
        """The last measurement, unless it grew beyond every measurement after that."""
        if peak <= self._most_memory:
            return kill.before
        grown = min(peak, self.allowance.memory.hard_bytes or peak) - kill.before.memory_bytes
        return replace(kill.before, anonymous_bytes=kill.before.anonymous_bytes + grown)

    def _peak(self, with_cache: int, left: Usage, exit: Exit) -> int:
        """The kernel's mark, less the cache. 0 leaves the figure to the monitor's samples."""
        peak = with_cache - max(self._most_cache, left.cache_bytes)
        # Cache that came and went between two looks would pass for memory.
        plausible = exit.largest_process_bytes * self._most_processes + left.memory_bytes
        return max(0, min(peak, plausible) if exit.largest_process_bytes else peak)


_KERNEL_KILL = Ending(
    reason=Reason.PMEM, exit_status=ExitStatus.KILLED_EXCEEDED_PMEM, by="the kernel"
)
_EVICTION = Ending(reason=Reason.STOPPED, exit_status=ExitStatus.PREEMPTED, by="the kernel")


def _largest(tree: dict[int, Stat]) -> tuple[ProcessUsage, ...]:
    def row(stat: Stat) -> ProcessUsage:
        size = resident_memory(stat)
        held = size.held if size else stat.resident_pages * resource.getpagesize()
        return ProcessUsage(stat.pid, stat.name, held, proctree.own_address_space(stat, tree))

    shown = sorted(tree.values(), key=lambda stat: -stat.resident_pages)[:_PROCESSES_SHOWN]
    return tuple(sorted(map(row, shown), key=lambda process: -process.memory_bytes))
