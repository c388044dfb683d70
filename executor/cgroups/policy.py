"""From a container's limits and the site's settings to what the kernel is told. No I/O."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from executor.cgroups import settings
from executor.cgroups.kernel.controllers import MemoryLimit, Throttle
from executor.errors import SettingError
from executor.settings import Site
from executor.spec import Limits

_HADOOP_IO_WEIGHT = 500
_MOST_IO_WEIGHT = 1000
_MOST_IOPS = 2**31 - 1
_KERNEL_SWAPPINESS = 60
_OPPORTUNISTIC_SWAPPINESS = 100

WRITEBACK_ESCAPES = (
    "cgroup v1 throttles direct and synced writes, but not buffered ones. Boot with cgroup v2, or "
    f"accept that with {settings.DIRECT_WRITES_ONLY.key}=true (for `skerry run`, after -D)"
)


class Capacity(NamedTuple):
    """What the node offers to the scheduler."""

    memory_bytes: int
    vcores: int


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """What a container's cgroup enforces. A resize that succeeds replaces it whole."""

    limits: Limits
    """The limits that it was derived from."""
    memory: MemoryLimit
    polled: bool
    """Whether the memory limit is left to the monitor."""
    vcores: int
    """Its share of a busy CPU. 0 is the least."""
    cores: float | None
    pids: int | None
    throttle: Throttle
    io_weight: int | None

    @property
    def may_exceed_its_size(self) -> bool:
        size, hard = self.limits.memory_bytes, self.memory.hard_bytes
        return size is not None and (hard is None or hard > size)


def soft_part(site: Site) -> float:
    """The part of an owner's memory that is protected."""
    part = settings.SOFT_LIMIT.read(site) / 100
    return part if _is_enforced(site) else 0


def _is_enforced(site: Site) -> bool:
    return settings.MEMORY_ENFORCED.read(site) and settings.MEMORY_ENABLED.read(site) is not False


class CgroupPolicy:
    def __init__(self, site: Site, node: Capacity | None, count_cores: Callable[[bool], int]):
        """Without a node, containers run alone. `count_cores` is told whether threads count."""
        self._node = node
        self._count_cores = count_cores

        self._memory_enabled = settings.MEMORY_ENABLED.read(site)
        self._enforced = _is_enforced(site)
        self.soft_part = soft_part(site)
        self._swap_part = settings.SWAP.read(site) / 100
        self._swappiness = settings.SWAPPINESS.read(site)
        self._group_kill = settings.GROUP_KILL.read(site)
        self.elastic = settings.ELASTIC.read(site) and node is not None
        if self.elastic and self._memory_enabled is False:
            raise SettingError(
                f"{settings.ELASTIC.key} needs the kernel's memory controller, which "
                f"{settings.MEMORY_ENABLED.key} switches off. Change one of them"
            )

        self._cpu_enabled = settings.CPU_ENABLED.read(site)
        self._strict = settings.STRICT_CPU.read(site)
        self._cpu_part = settings.CPU_PERCENTAGE.read(site) / 100
        self._count_threads = settings.COUNT_THREADS.read(site)
        numa = settings.NUMA_AWARENESS.read(site)
        self.pinning = settings.PINNING.read(site) or ("numa" if numa else "none")

        self._pids = settings.PIDS.read(site)
        self._pids_asked = settings.PIDS.is_set(site) and self._pids > 0
        self._rates = {
            name: (absolute.read(site), per_vcore.read(site))
            for name, (absolute, per_vcore) in settings.IO_RATES.items()
        }
        self._direct_writes_only = settings.DIRECT_WRITES_ONLY.read(site)
        self._weights = settings.IO_WEIGHT.read(site), settings.IO_WEIGHT_PER_VCORE.read(site)
        if not any(self._weights) and settings.DISK_ENABLED.read(site):
            self._weights = _HADOOP_IO_WEIGHT, None

    def needs(self, limits: Limits) -> dict[str, str]:
        """The controllers that somebody asked for, each with what it is wanted for.

        The others are used where the host has them.
        """
        throttle, weight = self._io(limits)
        asked = [
            ("memory", "a hard memory limit", self._memory_enabled and self._enforced),
            ("memory", "elastic memory control", self.elastic),
            ("cpu", "sharing the CPU by vcores", self._cpu_enabled),
            ("cpu", "a strict CPU limit", self._strict),
            ("cpu", "a limit on the node's CPU", self._cpu_part < 1),
            ("cpuset", "pinning", limits.cpus or limits.memory_nodes or self.pinning != "none"),
            ("pids", "a cap on processes", limits.pids or self._pids_asked),
            ("io", "a limit on reads or writes", any(throttle)),
            ("io", "an I/O weight", weight),
        ]
        return {controller: purpose for controller, purpose, wanted in asked if wanted}

    def needs_writeback(self, limits: Limits) -> bool:
        """Whether buffered writes must be throttled too."""
        throttle, _ = self._io(limits)
        return bool(throttle.write_bps or throttle.write_iops) and not self._direct_writes_only

    def allowance(self, limits: Limits, available: Collection[str]) -> Allowance:
        memory = self._memory(limits) if "memory" in available else MemoryLimit()
        throttle, io_weight = self._io(limits)
        vcores = limits.vcores or 1
        share = 1 if self._cpu_enabled is False else 0 if limits.opportunistic else vcores
        return Allowance(
            limits=limits,
            memory=memory,
            polled=memory.hard_bytes is None and not self.elastic,
            vcores=0 if limits.borrower else share,
            cores=self._cores_for(vcores),
            pids=(limits.pids or self._pids or None) if "pids" in available else None,
            throttle=throttle,
            io_weight=io_weight,
        )

    def node_cores(self) -> float | None:
        """The cap on all containers together."""
        return self._usable_cores() if self._cpu_part < 1 else None

    def swap_for(self, memory_bytes: int) -> int:
        return int(memory_bytes * self._swap_part)

    def _usable_cores(self) -> float:
        return self._count_cores(self._count_threads) * self._cpu_part

    def _cores_for(self, vcores: int) -> float | None:
        if self._node is None:
            # It is all the containers that there are, so the cap on them all is its own.
            own = vcores * self._cpu_part if self._strict else None
            return min(filter(None, (own, self.node_cores())), default=None)
        if not self._strict or vcores >= self._node.vcores:
            return None
        return self._usable_cores() * vcores / self._node.vcores

    def _memory(self, limits: Limits) -> MemoryLimit:
        swappiness = self._swappiness
        if swappiness is None:
            swappiness = _KERNEL_SWAPPINESS if self._swap_part else 0
        if limits.opportunistic:
            swappiness = _OPPORTUNISTIC_SWAPPINESS
        # What is left of a borrower would fail, and its framework would count that against the job.
        group_kill = self._group_kill or limits.borrower

        # As in Hadoop, a site that switched the controller on gets it whatever the pmem check says.
        size = limits.memory_bytes
        if size is None or not self._enforced or not (limits.pmem_kills or self._memory_enabled):
            return MemoryLimit(swappiness=swappiness, group_kill=group_kill)
        return MemoryLimit(
            hard_bytes=limits.ceiling_bytes,
            soft_bytes=0 if limits.expendable else int(size * self.soft_part),
            swap_bytes=self.swap_for(size),
            swappiness=swappiness,
            group_kill=group_kill,
        )

    def _io(self, limits: Limits) -> tuple[Throttle, int | None]:
        def lower(absolute: int | None, per_vcore: int | None, most: int) -> int | None:
            scaled = per_vcore and min(per_vcore * (limits.vcores or 1), most)
            return min(filter(None, (absolute, scaled)), default=None)

        rates = {
            name: getattr(limits, name) or lower(*site, _MOST_IOPS if "iops" in name else 2**63)
            for name, site in self._rates.items()
        }
        return Throttle(**rates), limits.io_weight or lower(*self._weights, _MOST_IO_WEIGHT)
