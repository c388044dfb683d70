"""Joins the ledger, the controller and the host: it measures, lends, and takes back."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from dataclasses import replace

from executor.errors import UnenforceableLimit
from executor.interface import Executor
from executor.outcome import ExitStatus, Outcome, Reason
from executor.transient import is_transient
from executor.units import MB, format_size
from executor.usage.monitor import Monitor
from nm.config.node import NodeConfig
from nm.core.applications.states import Application
from nm.core.observer import ContainerSnapshot, Observer
from nm.core.overcommit.controller import LENDABLE, Controller, Load, Outlook
from nm.core.overcommit.pressure import HostMeter, Pressure
from nm.core.overcommit.sizes import Sizes
from nm.core.overcommit.status import Lending
from nm.core.overcommit.trial import Trial
from nm.core.scheduling.admission import Admission
from nm.core.scheduling.forecast import Track
from nm.core.scheduling.scheduler import Size
from nm.core.store.interface import Store
from nm.model import ContainerStatus

log = logging.getLogger(__name__)

FULL_WHEN_POLLED, FULL_UNDER_CGROUPS = 0.9, 0.95
"""Memory is taken back when the containers hold this share of the real size."""

_INTERVAL, _TRIAL_INTERVAL = 1.0, 10.0
_RECLAIM_INTERVAL = 30.0

# A raised cap stays this long, since each change can drop cache and rewrite OOM scores.
_RAISED_SECONDS = 60.0

# Samples come often enough to catch each processor filling memory at this rate.
_MB_PER_SECOND = 512
_SHORTEST_POLL = 0.1

# MapReduce's master stops a task that has reported its success.
_FINISHED = (0, ExitStatus.KILLED_BY_APPMASTER)


class Lender(Observer):
    def __init__(
        self,
        config: NodeConfig,
        admission: Admission,
        executor: Executor,
        monitor: Monitor,
        store: Store,
    ) -> None:
        self._config = overcommit = config.overcommit
        self.sizes = Sizes(config.capacity, overcommit.max_ratio, store)
        self._admission = admission
        admission.resize(self.sizes.real)
        self._forecasts = admission.forecasts
        self._executor = executor
        self._monitor = monitor
        self._controller = Controller(overcommit.max_ratio, counts_vcores=overcommit.counts_vcores)
        self._trial = Trial(self._forecasts, counts_vcores=overcommit.counts_vcores)
        self._meter = HostMeter(overcommit)
        self._pressure = Pressure(overcommit)

        self._tracks: dict[str, Track] = {}
        """By the monitor's names for them."""
        self._arrived = asyncio.Event()
        self._cap_mb: int | None = -1
        """None is no cap. Until the first step, an earlier daemon's may still hold."""
        self._raised_mb, self._raised_until = 0, 0.0
        self._fault = ""
        self._reclaim_at = 0.0
        self._lent_mb_seconds = self._lost_seconds = 0.0
        self._preemptions = self._turned_away = 0
        monitor.after_pass = self._take_back

    def status(self) -> Lending:
        books, lends = self._admission.books(), self._config.lends
        return Lending(
            enabled=lends,
            advertised_bytes=self.sizes.advertised.memory_mb * MB,
            forecast_bytes=int(sum(it.expected_mb for it in self._tracks.values()) * MB),
            obstacle=self._obstacle(time.monotonic()) if self._tracks else "",
            lent_bytes=self._lent_mb() * MB,
            lent_byte_seconds=self._lent_mb_seconds * MB,
            borrowers=books.borrowers if lends else len(self._trial.copies),
            preemptions=self._preemptions if lends else self._trial.preemptions,
            lost_seconds=self._lost_seconds,
            turned_away=self._turned_away,
        )

    def container_began(self, container: ContainerSnapshot) -> None:
        jvm = any("java" in word or "-Xmx" in word for word in container.context.commands)
        self._forecasts.enter(container.allocation, jvm=jvm)
        self._tracks[container.spec.id] = self._forecasts.tracks[container.id]
        if len(self._tracks) == 1:
            self._arrived.set()

    def remarks(self, container: ContainerSnapshot, outcome: Outcome) -> Iterable[str]:
        limits = outcome.limits
        excess = outcome.peak_memory_bytes - (limits.memory_bytes or 0)
        if limits.burst_bytes and outcome.reason is Reason.PMEM:
            yield (
                f"It could borrow up to {format_size(limits.burst_bytes)} beyond its size, for as "
                "long as the node had the room."
            )
        # The peak of a container that was resized may be from when it was larger.
        elif limits.burst_bytes and excess > 0 and not container.allocation.version:
            yield (
                f"It was rescued: it borrowed {format_size(excess)} beyond its size. On a full "
                "node it would have been killed."
            )

    def container_ended(
        self, container: ContainerSnapshot, outcome: Outcome, status: ContainerStatus
    ) -> None:
        del self._tracks[container.spec.id]
        finished = outcome.exit_status in _FINISHED
        peak_mb = outcome.peak_memory_bytes / MB
        self._forecasts.leave(container.id, peak_mb=peak_mb, finished=finished)
        self.sizes.container_ended(now=time.monotonic())

        if outcome.exit_status == ExitStatus.PREEMPTED and self._config.lends:
            too_large = container.allocation.resource.memory_mb > self.sizes.real.memory_mb
            if container.readings or too_large:
                self._controller.preempted(time.monotonic())
            self._lost_seconds += outcome.wall_seconds
            if container.readings:
                self._preemptions += 1
            else:
                self._turned_away += 1

    def application_finished(self, application: Application) -> None:
        self._forecasts.forget(application.id)

    async def run(self) -> None:
        interval = _INTERVAL if self._admission.overcommitted else _TRIAL_INTERVAL
        before = time.monotonic()
        while True:
            while self._admission.suspended:  # The ledger is not whole yet.
                await asyncio.sleep(_SHORTEST_POLL)
            await self._cap()
            now = time.monotonic()
            await self._step(now, now - before)
            before = now

            self._arrived.clear()
            if not (self._tracks or self._config.lends):
                await self._arrived.wait()
                before = time.monotonic()
            await asyncio.sleep(interval)

    async def _step(self, now: float, elapsed: float) -> None:
        used_mb = self._measure()
        self._forecasts.revise()
        cores = sum(track.cores for track in self._tracks.values())
        if shares := self._meter.shares(cores):
            cpu = shares.cpu + self._trial.cores / self._meter.processors
            self._pressure.record(shares._replace(cpu=cpu), elapsed)

        real, host_mb = Size.of(self.sizes.real), used_mb + self._meter.spare_mb()
        room_mb = LENDABLE * min(real.memory_mb, host_mb)
        if self._fault or self._pressure.cause or room_mb < 0:
            room_mb = 0
        outlook = Outlook(room_mb, self._pressure.headroom)
        self._lent_mb_seconds += self._lent_mb() * elapsed

        self._admission.lend(room_mb, elapsed=elapsed)
        load = Load.of(self._forecasts, self._admission.books())
        self.sizes.review(load.reserved, now=now)
        if self._config.lends:
            self._advertise(now, load, outlook)
            await self._reclaim_cache(now, used_mb, host_mb)
        else:
            self._trial.step(now, real, load, outlook, self._limit_mb(host_mb) - used_mb)

    def _advertise(self, now: float, load: Load, outlook: Outlook) -> None:
        sizes = self.sizes
        if sizes.settled(now):
            floor = load.running if sizes.was_told else None
            memory_mb, vcores = self._controller.decide(
                now, Size.of(sizes.real), Size.of(sizes.wanted), load, outlook, floor=floor
            )
            # Countable resources, such as GPUs, stay as they are.
            sizes.wanted = replace(sizes.real, memory_mb=memory_mb, vcores=vcores)

    async def _cap(self) -> None:
        """Owners of a node that has been made smaller keep what they were promised."""
        cap_mb = None
        if self._admission.overcommitted:
            owned_mb = self._admission.books().owned.memory_mb
            cap_mb = max(self.sizes.real.memory_mb, owned_mb, self._with_lingering(owned_mb))
        if cap_mb in (self._cap_mb, 0):
            return
        try:
            await self._executor.cap_memory(cap_mb and cap_mb * MB)
            self._fault = ""
        except UnenforceableLimit as error:
            self._fault = str(error)
            log.error("nothing is lent: %s", error)
        self._cap_mb = cap_mb

    def _with_lingering(self, owned_mb: int) -> int:
        """Room for the owners beside what the kernel's victims are still charged for.

        The kernel chooses its next victim once the last one's pages are unmapped, which is before
        they are freed. With huge pages that can be all of them. Shared memory goes later still.
        """
        largest = shared = 0
        for watch in self._monitor.watches.values():
            limits = watch.spec.limits
            unowned = limits.burst_bytes
            if limits.expendable:
                unowned += limits.memory_bytes or 0
                shared += watch.usage.shared_bytes
            largest = max(largest, unowned)

        needed_mb = owned_mb + math.ceil((largest + shared) / MB) if largest else 0
        now = time.monotonic()
        if needed_mb >= self._raised_mb or now >= self._raised_until:
            self._raised_mb, self._raised_until = needed_mb, now + _RAISED_SECONDS
        if not self._raised_mb:
            return 0
        return min(self._raised_mb, int(self._measure() + self._meter.spare_mb()))

    async def _reclaim_cache(self, now: float, used_mb: float, host_mb: float) -> None:
        """The step between lending no more and ending a borrower."""
        limit_mb = self._limit_mb(host_mb)
        if now < self._reclaim_at or used_mb < LENDABLE * limit_mb:
            return
        cache_mb = sum(watch.usage.cache_bytes for watch in self._monitor.watches.values()) / MB
        if (excess_mb := used_mb + cache_mb - limit_mb) > 0 and self._admission.books().borrowers:
            self._reclaim_at = now + _RECLAIM_INTERVAL
            await self._executor.reclaim_cache(int(excess_mb * MB))

    def _take_back(self) -> float:
        """Returns the seconds within which the node's memory could be full."""
        if not self._admission.overcommitted or self._admission.suspended:
            return math.inf
        used_mb = self._measure()
        if not self._admission.indebted:
            return math.inf
        try:
            host_mb = used_mb + self._meter.spare_mb()
        except OSError as error:
            if not is_transient(error):
                raise
            host_mb = math.inf

        spare_mb = self._limit_mb(host_mb) - used_mb
        if spare_mb < 0:
            self._admission.take_back(-spare_mb)
        fillers = max(1, min(len(self._tracks), self._meter.processors))
        return max(_SHORTEST_POLL, abs(spare_mb) / (fillers * _MB_PER_SECOND))

    def _limit_mb(self, host_mb: float) -> float:
        """`host_mb` is the most that the host could give the containers."""
        full = FULL_UNDER_CGROUPS if "memory" in self._executor.controllers else FULL_WHEN_POLLED
        return min(full * self.sizes.real.memory_mb, host_mb)

    def _measure(self) -> float:
        """Bring the monitor's latest samples into the ledger, and return their sum."""
        watches, used_mb = self._monitor.watches, 0.0
        for name, track in self._tracks.items():
            if watch := watches.get(name):
                track.measure(
                    held_mb=watch.usage.memory_bytes / MB,
                    peak_mb=watch.peak_memory_bytes / MB,
                    seconds=watch.seen - watch.began,
                    watched=watch.watched_seconds,
                )
                track.cores = watch.cores
                used_mb += track.held_mb
            else:
                track.held_mb = track.cores = 0
        return used_mb

    def _lent_mb(self) -> int:
        borrowed = self._admission.books().borrowed if self._config.lends else self._trial.borrowed
        return borrowed.memory_mb

    def _obstacle(self, now: float) -> str:
        if self._config.lends and not self.sizes.settled(now):
            return "the ResourceManager has set the node's size"
        return self._fault or self._pressure.cause
