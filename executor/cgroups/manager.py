"""The cgroups of one executor's containers. This is all that an executor needs of the package.

await cgroups.open()
confinement = await cgroups.create(spec)
...start a process in each of confinement.group.directories...
confinement.follow(process, launched_at=time.time())    # It is now a `Running`.
await cgroups.destroy(spec.id)
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from executor.cgroups import locks, placement, protection, settings, subtree
from executor.cgroups.cap import NodeCap
from executor.cgroups.confinement import Confinement
from executor.cgroups.kernel.controllers import Memory, host_memory_bytes
from executor.cgroups.kernel.group import Group, Kill
from executor.cgroups.kernel.mounts import Hierarchy
from executor.cgroups.policy import (
    WRITEBACK_ESCAPES,
    Allowance,
    Capacity,
    CgroupPolicy,
)
from executor.cgroups.scores import Score
from executor.errors import ExecutorError, SetupError, UnenforceableLimit
from executor.settings import Site
from executor.spec import ContainerSpec, Limits
from executor.transient import is_transient, retry

log = logging.getLogger(__name__)

# Groups by other names are not ours to sweep, in a hierarchy that a site chose.
_PREFIX = "container_"
_SWEEP_SECONDS = 60


def count_cores(with_threads: bool) -> int:
    import psutil  # Slow to import, and only strict limits need it.

    return psutil.cpu_count(logical=with_threads) or os.cpu_count() or 1


class Cgroups:
    def __init__(
        self,
        site: Site,
        kill_processes: Kill,
        place: tuple[Hierarchy, PurePosixPath] | None = None,
        *,
        score: Score | None = None,
    ) -> None:
        """Until `claim_node`, the groups are those of `skerry run`. `place` overrides where."""
        self.supervisors: list[Path] = []
        """The directories that a container's supervisor joins."""
        self.with_devices = False
        """Set before `open`, it adds v1's devices hierarchy, which only GPUs need."""

        self._site = site
        self._kill_processes = kill_processes
        self._node: Capacity | None = None
        self._place = place
        self._policy = CgroupPolicy(site, None, count_cores)

        self._subtree = subtree.Subtree(Group({}), {})
        self._containers: dict[str, Confinement] = {}
        self._placed: dict[str, Limits] = {}
        self._locks: dict[str, int] = {}
        self._cap = NodeCap()
        self._score = score

    @property
    def controllers(self) -> frozenset[str]:
        """Those that its containers get. Known once it is open."""
        return self._subtree.group.controllers

    def claim_node(self, node: Capacity) -> None:
        self._node, self._policy = node, CgroupPolicy(self._site, node, count_cores)

    async def open(self) -> None:
        await asyncio.to_thread(self._establish)
        if self._policy.elastic and self._cap.bytes is None:  # An earlier cap may be higher.
            try:
                await self.cap_memory(None)
            except UnenforceableLimit as error:
                raise ExecutorError(str(error)) from None

    async def cap_memory(self, size: int | None) -> None:
        """Limit all containers together. None lifts the limit, but for that of elastic mode."""
        if size is None and self._node and self._policy.elastic:
            size = self._node.memory_bytes
        memory = self._subtree.group.memory
        if size is None and not (memory and _may_write(memory.directory)):
            return
        if memory is None:
            cause = self._subtree.why_not("memory")
            raise UnenforceableLimit(f"all containers cannot be limited together: {cause}")
        with _limiting_all(memory.directory):
            await self._cap.set(memory, size, self._policy.swap_for(size or 0))

    async def reclaim_cache(self, size: int) -> None:
        """Owners keep theirs: the kernel takes it if it must, and only as much as it must."""
        groups = [it.group for it in self._containers.values() if it.allowance.limits.expendable]
        await asyncio.to_thread(_reclaim_cache, [it.memory for it in groups if it.memory], size)

    async def close(self) -> None:
        """Running containers keep their groups and limits."""
        self._cap.close()
        if self._node is None:
            await asyncio.to_thread(self._tidy)
        for name in {*self._containers, *self._locks}:
            self._forget(name)

    async def create(self, spec: ContainerSpec) -> Confinement:
        """Make the container's group, with its limits. After a failure, call `destroy`."""
        group = self._group(spec.id)
        allowance = self._allowance(spec.id, spec.limits)
        try:
            await asyncio.to_thread(self._make, spec, group, allowance)
            return self._confine(spec, group, allowance)
        except OSError as error:
            if is_transient(error):
                raise
            raise ExecutorError(
                f"cannot make the cgroup {error.filename}: {error.strerror}. {subtree.CURE}"
            ) from None

    def knows(self, container_id: str) -> bool:
        """Whether this process has made or found the container's group."""
        return container_id in self._containers

    def members(self, container_id: str) -> list[int] | None:
        """None if no process has ever run in the container's group. This blocks."""
        group = self._group(container_id).existing()
        pids = group.processes()
        return pids if pids or group.cpu_seconds() else None

    def get(self, container_id: str) -> Confinement:
        if container_id not in self._containers:
            raise SetupError(f"{container_id} has no cgroup: it was not prepared, or has ended")
        return self._containers[container_id]

    async def find(self, spec: ContainerSpec) -> Confinement:
        """Recover the group that another process made, or as much of it as is left."""
        group = await asyncio.to_thread(self._group(spec.id).existing)
        # That process may have died halfway through a kill.
        await asyncio.to_thread(group.thaw)
        if group.cpuset and self._policy.pinning != "none":
            cpus, nodes = group.cpuset.cpus(), group.cpuset.memory_nodes()
            self._placed[spec.id] = replace(spec.limits, cpus=cpus, memory_nodes=nodes)
        return self._confine(spec, group, self._policy.allowance(spec.limits, group.controllers))

    async def update(self, spec: ContainerSpec, limits: Limits) -> None:
        """If any of the new limits is refused, all the old ones stay."""
        confinement = self._containers.get(spec.id) or await self.find(spec)
        group, local_dirs = confinement.group, spec.data_dirs
        placed = dict(self._placed)
        try:
            allowance = self._allowance(spec.id, limits)
            await asyncio.to_thread(group.apply, allowance, local_dirs)
        except UnenforceableLimit:
            if spec.id in placed:
                self._placed[spec.id] = placed[spec.id]
            with contextlib.suppress(UnenforceableLimit):
                await asyncio.to_thread(group.apply, confinement.allowance, local_dirs)
            raise
        before, confinement.allowance = confinement.allowance, allowance
        await asyncio.to_thread(self._protect, group)
        if self._cap.bytes is not None or before.limits.expendable or limits.expendable:
            await asyncio.to_thread(confinement.rescore)

    async def thaw(self, container_id: str) -> None:
        """Wake a paused container, which on v1 no SIGKILL would reach."""
        group = self._group(container_id)
        await retry(f"thaw {container_id}", lambda: asyncio.to_thread(group.thaw))

    async def destroy(self, container_id: str) -> None:
        """Kill what is in the group, and remove it. It can run twice, or alone."""
        group, confinement = self._group(container_id), self._containers.get(container_id)
        try:
            if confinement and confinement.launched_at is None:
                # Nearly always it is empty by now, and the kernel removes no group that is not.
                confinement.release()
                with contextlib.suppress(OSError):
                    return await asyncio.to_thread(group.remove_now)

            await (await asyncio.to_thread(group.existing)).empty(self._kill_processes)
            if confinement:
                confinement.release()
            await group.remove()
        finally:
            self._forget(container_id)

    def any_left(self) -> bool:
        """Whether the node has containers' groups, as after a restart. This blocks."""
        names = self._subtree.group.child_names() if self._node else ()
        return any(name.startswith(_PREFIX) for name in names)

    async def sweep(self, keep: Collection[str]) -> None:
        """Destroy the node's groups, but for those of the containers in `keep`."""
        if self._node is None:
            return  # The groups beside that of `skerry run` are other runs'.

        listing = self._subtree.group.child_names
        names = await retry("list the containers' cgroups", lambda: asyncio.to_thread(listing))
        left = [name for name in names.difference(keep) if name.startswith(_PREFIX)]
        await asyncio.gather(*map(self._sweep_one, left))

    async def _sweep_one(self, name: str) -> None:
        """A process that is stuck in the kernel must not keep the node from starting."""
        log.info("removing the cgroup that %s left behind", name)
        try:
            async with asyncio.timeout(_SWEEP_SECONDS):
                await retry(f"remove the cgroup of {name}", lambda: self.destroy(name))
        except TimeoutError:
            log.warning("%s was killed but is not gone, so its cgroup stays", name)
        except (SetupError, OSError) as error:
            log.warning("cannot remove the cgroup of %s: %s", name, error)

    def _establish(self) -> None:
        if self._place:
            hierarchies, path = [self._place[0]], self._place[1]
        else:
            hierarchies = subtree.find_hierarchies(self._site, devices=self.with_devices)
            path = subtree.node_path(self._site, hierarchies) if self._node else subtree.lone_path()
        self._subtree = subtree.establish(hierarchies, path)
        if self._node is None:
            if settings.SOFT_LIMIT.is_set(self._site):
                self._check_soft_limits()
            return

        try:
            self._require(Limits())
            self._limit_node(self._node)
            self._check_soft_limits()
        except UnenforceableLimit as error:
            raise ExecutorError(str(error)) from None
        self.supervisors = subtree.supervisors(hierarchies)

        parent = self._subtree.group
        log.info("containers' cgroups lie in %s", ", ".join(map(str, parent.directories)))
        for name in sorted({"memory", "cpu", "pids"} - parent.controllers):
            log.warning("the kernel holds no %s limit: %s", name, self._subtree.why_not(name))

    def _limit_node(self, node: Capacity) -> None:
        """Set what holds for all containers together. An earlier cap on their memory stays."""
        parent, cores = self._subtree.group, self._policy.node_cores()
        # A site may have kept the files of the top group for root, and that only matters now.
        with _limiting_all(parent.directories[0]):
            if parent.cpu and (cores or _may_write(parent.cpu.directory)):
                parent.cpu.cap(cores)
            if parent.memory and _may_write(parent.memory.directory):
                self._cap.bytes = parent.memory.hard_bytes()
                size = protection.of_node(node.memory_bytes, self._policy.soft_part)
                protection.protect(parent.memory.directory, size)

    def _check_soft_limits(self) -> None:
        memory = self._subtree.group.memory
        if not (self._policy.soft_part and memory and _may_write(memory.directory)):
            return
        if memory.heeds_soft_limits():
            return

        cause = "this kernel ignores soft memory limits on cgroup v1"
        if settings.SOFT_LIMIT.is_set(self._site):
            raise UnenforceableLimit(
                f"{cause}. Remove {settings.SOFT_LIMIT.key}, or boot with cgroup v2"
            )
        log.warning("%s, so containers have only their hard limits", cause)

    def _require(self, limits: Limits) -> None:
        for controller, purpose in self._policy.needs(limits).items():
            if controller not in self._subtree.group.controllers:
                cause = self._subtree.why_not(controller)
                raise UnenforceableLimit(f"{purpose} cannot be enforced: {cause}")
        io = self._subtree.group.io
        if io and not io.throttles_writeback and self._policy.needs_writeback(limits):
            raise UnenforceableLimit(f"a limit on writes cannot be enforced: {WRITEBACK_ESCAPES}")

    def _group(self, container_id: str) -> Group:
        if not container_id.startswith(_PREFIX) or "/" in container_id:
            raise SetupError(f"{container_id!r} is not the id of a container")
        return self._subtree.group.child(container_id)

    def _allowance(self, container_id: str, limits: Limits) -> Allowance:
        self._require(limits)
        return self._policy.allowance(self._pin(container_id, limits), self.controllers)

    def _pin(self, container_id: str, limits: Limits) -> Limits:
        cpuset = self._subtree.group.cpuset
        if self._policy.pinning == "none" or cpuset is None:
            return limits

        before = self._placed.get(container_id)
        others = [placed for name, placed in self._placed.items() if name != container_id]
        if limits.cpus or limits.memory_nodes:
            pass
        elif self._policy.pinning == "cores":
            limits = placement.on_cores(limits, others, cpuset.cpus(), self._node)
        elif before:  # Memory that is already allocated does not move.
            limits = replace(limits, cpus=before.cpus, memory_nodes=before.memory_nodes)
        else:
            limits = placement.on_numa_node(limits, others, cpuset.cpus(), placement.numa_nodes())
        self._placed[container_id] = limits
        return limits

    def _make(self, spec: ContainerSpec, group: Group, allowance: Allowance) -> None:
        if (leftover := group.existing()).directories:
            if leftover.processes():
                raise SetupError(f"{spec.id} is already running, in {leftover.directories[0]}")
            leftover.remove_now()  # Its counters are another container's.
        if not all(map(Path.is_dir, self._subtree.group.directories)):
            self._establish()  # On v1, systemd prunes empty groups that no unit holds.
            self._cap.apply()

        if self._node is None and spec.id not in self._locks:
            self._locks[spec.id] = locks.make_and_hold(group.directories[0])
        for directory in group.directories:
            directory.mkdir(exist_ok=True)
            directory.chmod(0o755)
        group.apply(allowance, spec.data_dirs, new=True)
        self._protect(group)

    def _protect(self, group: Group) -> None:
        """On a node that fits its host, the scheduler keeps the soft limits within the host's."""
        unbounded = self._node is None or self._node.memory_bytes > host_memory_bytes()
        if unbounded and group.memory:
            protection.admit(group.memory.directory)

    def _confine(self, spec: ContainerSpec, group: Group, allowance: Allowance) -> Confinement:
        confinement = Confinement(
            spec, group, allowance, self._cap, self._kill_processes, self._score
        )
        if (earlier := self._containers.get(spec.id)) and earlier.launched_at is None:
            earlier.release()  # Of a try that failed.
        self._containers[spec.id] = confinement
        return confinement

    def _forget(self, container_id: str) -> None:
        self._placed.pop(container_id, None)
        if confinement := self._containers.pop(container_id, None):
            confinement.release()
        if (lock := self._locks.pop(container_id, None)) is not None:
            os.close(lock)

    def _tidy(self) -> None:
        for name in self._subtree.group.child_names():
            locks.remove_if_abandoned(self._subtree.group.child(name))
        if memory := self._subtree.group.memory:
            protection.cover_children(memory.directory)


@contextlib.contextmanager
def _limiting_all(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_transient(error):
            raise
        raise UnenforceableLimit(
            f"cannot limit all containers together in {directory}: {error.strerror}. {subtree.CURE}"
        ) from None


def _reclaim_cache(groups: Iterable[Memory], size: int) -> None:
    """Drop up to this much of the groups' file cache. This blocks."""
    for memory in groups:
        with contextlib.suppress(OSError):  # Its container may have just ended.
            if size > 0 and (cache := memory.usage().cache_bytes):
                memory.reclaim(min(size, cache))
                size -= cache - memory.usage().cache_bytes


def _may_write(directory: Path) -> bool:
    limits = ("cpu.shares", "cpu.weight", "memory.limit_in_bytes", "memory.high")
    return any(os.access(directory / name, os.W_OK) for name in limits)
