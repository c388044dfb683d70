"""The Docker runtime. It reaches the engine through the root service."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from executor import progress, transient
from executor.cgroups.confinement import Confinement
from executor.errors import ExecutorError, SettingError, SetupError
from executor.launch import linking, records
from executor.launch.process import ProcessHandle, make_fifo
from executor.launch.script import SHELL
from executor.launch.sessions import Session
from executor.launch.supervisor import Supervisor
from executor.root_client import client
from executor.root_client.protocol import LONGEST_SECONDS, R, RootRequest, Unanswered
from executor.runtimes.docker import recovery, requests, settings
from executor.runtimes.docker.gate import Gate
from executor.runtimes.docker.init import Init
from executor.runtimes.docker.job import Job
from executor.runtimes.interface import Runtime
from executor.runtimes.selection import DOCKER
from executor.spec import ContainerSpec
from executor.usage.procfs import boot_id, read_stat

log = logging.getLogger(__name__)

# Each call to the engine has a deadline of its own. This one is for a request with several.
_REQUEST_SECONDS = 600
_GATE_SECONDS = 120
# An engine that restarts is back by then.
_ENGINE_AWAY_SECONDS = 60
_TRIES = 3
_RECORD_BYTES = 256


@dataclass
class DockerRuntime(Runtime):
    def __post_init__(self) -> None:
        self._config = settings.DockerConfig.from_site(self.site)
        self._node = str(self.layout.local_dirs[0])
        self._own: set[str] = set()
        self._to_remove: set[str] = set()
        self._lifelines: dict[str, int] = {}

    async def fetch(self, spec: ContainerSpec) -> None:
        def tell(text: str) -> None:
            log.info("%s: %s", spec.id, text)
            progress.tell(text)

        job = Job(spec, self._config)
        request = requests.Pull(
            options=await asyncio.to_thread(job.options, self.helper.account(spec.user)),
            again=self._config.image_update,
            client_config=job.client_config(),
        )
        with _as_setup_error():
            await client.call(request, timeout=LONGEST_SECONDS, progress=tell, tries=_TRIES)

    async def prepare(self, spec: ContainerSpec) -> None:
        await asyncio.to_thread(self.helper.stage, replace(spec, in_image=True))

    async def launch(self, spec: ContainerSpec, cgroups: list[Path]) -> Init:
        self._own.add(spec.id)
        directory = spec.state_dir / DOCKER
        await asyncio.to_thread(directory.mkdir, 0o700)
        # Directories and links are made on the host, so that the image needs no tools for it.
        await asyncio.to_thread(self.helper.prepare_container, spec)
        shell = self.helper.confined_command(spec.user, [SHELL, "-s"], logs=spec.log_dir.parent)
        await linking.set_up(shell, spec)

        with _as_setup_error():
            for tries_left in reversed(range(_TRIES)):
                try:
                    await self._start(spec, directory, tuple(map(str, cgroups)))
                    break
                except Unanswered:
                    # Nothing of the job has run, and the next start replaces what this one made.
                    if not tries_left:
                        raise

        init = await self._find_init(spec.state_dir)
        assert init
        return init

    async def find(self, spec: ContainerSpec) -> Init | None:
        directory, find = spec.state_dir / DOCKER, self._find_init
        if not self.cgroups.knows(spec.id):  # An earlier daemon launched it.
            members = partial(self.cgroups.members, spec.id)
            await asyncio.to_thread(recovery.restore_start, directory, members)
            if await asyncio.to_thread(recovery.ended_unrecorded, directory, members):
                find = self._find_ended
        if init := await find(spec.state_dir):
            self._own.add(spec.id)
        return init

    async def enter(
        self, spec: ContainerSpec, pids: Sequence[int], session: Session
    ) -> ProcessHandle:
        raise SetupError(
            "only its engine can give a command the container's system call filter, device rules "
            f"and security label. Root can use: docker exec -it {spec.id} sh"
        )

    async def destroy(self, state_dir: Path, *, sweeping: bool) -> None:
        name = state_dir.name
        # A cleaner of /tmp may have removed the directory of one that is known.
        if name in self._own or await asyncio.to_thread((state_dir / DOCKER).exists):
            await self.cgroups.thaw(name)
            if init := await self._find_init(state_dir):
                init.kill()
                await init.gone()

            self._to_remove.add(name)
            try:
                if not sweeping:
                    await self._remove(name)
            except (SetupError, OSError) as error:  # The next sweep tries again.
                log.warning("cannot remove the Docker container %s yet: %s", name, error)
        self._own.discard(name)
        self._close_lifeline(name)

    async def sweep(self, keep: Collection[str]) -> None:
        reported: set[str] = set()
        while True:
            faults = await self._sweep_once(keep)
            for fault in faults - reported:
                log.warning("cannot sweep Docker containers: %s", fault)
            reported = faults
            await asyncio.sleep(self._config.sweep_interval)

    async def _find_init(self, state_dir: Path) -> Init | None:
        """None if its command was never let through the gate."""
        directory, name = state_dir / DOCKER, state_dir.name

        def find() -> Init | None:
            started = records.read_record(directory / "started")
            if not (started and (supervisor := Supervisor.find(directory))):
                return None
            ticks = int(started["start_ticks"])
            return Init(supervisor, ticks, self.helper, partial(self._exit_code, name))

        return await transient.retry(f"find the init of {name}", partial(asyncio.to_thread, find))

    async def _find_ended(self, state_dir: Path) -> Init | None:
        """For a container that has neither records nor processes: the engine may still know it."""
        try:
            code = await self._exit_code(state_dir.name)
        except SetupError as error:
            log.warning("cannot ask Docker how %s ended: %s", state_dir.name, error)
            return None

        async def known() -> int | None:
            return code

        gone = Supervisor(state_dir / DOCKER, 0, None, time.time())
        return None if code is None else Init(gone, 0, self.helper, known)

    async def _start(self, spec: ContainerSpec, directory: Path, cgroups: tuple[str, ...]) -> None:
        confinement = self.cgroups.get(spec.id)
        with await asyncio.to_thread(Gate, directory) as gate:
            start = await asyncio.to_thread(self._start_request, spec, gate, cgroups)
            pid = await client.call(start, timeout=_REQUEST_SECONDS)

            descriptors = [await asyncio.to_thread(_open_exit_record, directory)]
            gate.callback(os.close, descriptors[0])
            descriptors.append(await asyncio.to_thread(make_fifo, directory))
            gate.callback(os.close, descriptors[1])
            descriptors.append(await asyncio.to_thread(_open_oom_control, confinement))
            gate.callback(os.close, descriptors[2])
            if spec.attached:
                descriptors += [0, 1, 2, self._new_lifeline(spec.id)]
                gate.callback(os.close, descriptors[-1])
            async with _gate_timeout():
                await gate.admit(descriptors)

            if start.options.isolated:
                await self._connect(spec, start.options)
            confine = requests.Confine(node=self._node, name=spec.id, cgroups=cgroups)
            await client.call(confine, timeout=_REQUEST_SECONDS)
            # Also a score of 0: crun leaves the engine's own, which the OOM killer all but spares.
            await asyncio.to_thread(confinement.rescore)

            await asyncio.to_thread(_record_start, directory, pid)
            gate.open()
            async with _gate_timeout():
                await gate.passed()

    async def _connect(self, spec: ContainerSpec, options: requests.Options) -> None:
        """The executor removes this network, as it does that of a container on the host."""
        network = await self.networks.request_for(spec, "bridge")
        request = requests.Connect(node=self._node, options=options, network=network)
        for mapping in await client.call(request, timeout=_REQUEST_SECONDS):
            log.info("%s: published %s", spec.id, mapping)

    def _start_request(
        self, spec: ContainerSpec, gate: Gate, cgroups: tuple[str, ...]
    ) -> requests.Start:
        job, rlimits = Job(spec, self._config), self._config.rlimits
        return requests.Start(
            node=self._node,
            name=spec.id,
            options=job.options(self.helper.account(spec.user)),
            cgroups=cgroups,
            gate=str(gate.path),
            init_options=(
                str(round(spec.grace_seconds * 1000)),
                str(spec.priority),
                ",".join(f"{number}:{limit}" for number, limit in rlimits.items()),
                str(spec.log_dir),
                "" if job.entry_point else str(spec.work_dir),
            ),
            command=job.command(),
            entry_point=job.entry_point,
            environment=job.environment(),
            defaults=job.defaults(),
            keep_seconds=job.keep_seconds(),
            # If `skerry run` is killed, no later process sweeps for it.
            self_removing=spec.attached,
            isolates_gpus=spec.limits.gpus is not None,
            client_config=job.client_config(),
        )

    def _new_lifeline(self, container_id: str) -> int:
        """A pipe that closes when this process ends, and then stops an attached container."""
        self._close_lifeline(container_id)
        theirs, self._lifelines[container_id] = os.pipe()
        return theirs

    def _close_lifeline(self, container_id: str) -> None:
        if container_id in self._lifelines:
            os.close(self._lifelines.pop(container_id))

    async def _exit_code(self, container_id: str) -> int | None:
        deadline = time.monotonic() + _ENGINE_AWAY_SECONDS
        while True:
            try:
                return await _ask(requests.Inspect(node=self._node, name=container_id))
            except SetupError as error:
                if time.monotonic() >= deadline and not transient.is_transient(error):
                    raise
            await asyncio.sleep(1)

    async def _remove(self, container_id: str) -> None:
        await _ask(requests.Remove(node=self._node, name=container_id))
        self._to_remove.discard(container_id)

    async def _sweep_once(self, keep: Collection[str]) -> set[str]:
        """Return the errors. A container that cannot be removed does not block the others."""
        try:
            found = await _ask(requests.ListContainers(node=self._node))
        except (SetupError, OSError) as error:
            return {str(error)}

        faults = set()
        for name in {*found, *self._to_remove}:
            try:
                if name not in self._own and name not in keep:
                    await self._remove(name)
            except (SetupError, OSError) as error:
                faults.add(str(error))
        return faults


async def _ask(request: RootRequest[R]) -> R:
    with _as_setup_error():
        return await client.call(request, timeout=_REQUEST_SECONDS, tries=_TRIES)


@contextlib.contextmanager
def _as_setup_error() -> Iterator[None]:
    """Containers on the host need neither the engine nor the service, so the node stays healthy."""
    try:
        yield
    except (ExecutorError, SettingError) as error:
        raise SetupError(str(error)) from None
    except UnicodeEncodeError:
        raise SetupError("Docker takes only UTF-8 in commands, variables and paths") from None


@contextlib.asynccontextmanager
async def _gate_timeout() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_GATE_SECONDS):
            yield
    except TimeoutError:
        raise SetupError(f"its first program did not start within {_GATE_SECONDS} s") from None


def _open_exit_record(directory: Path) -> int:
    """Its room is taken at once, so that a disk which the job fills cannot lose the exit status."""
    (directory / "exit").unlink(missing_ok=True)  # The init of an earlier try may still hold it.
    fd = os.open(directory / "exit", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.posix_fallocate(fd, 0, _RECORD_BYTES)
    except OSError:
        os.close(fd)
        raise
    return fd


def _open_oom_control(confinement: Confinement) -> int:
    """By this file the init sees an OOM kill on cgroup v1."""
    if confinement.supervisor_kills_group and (memory := confinement.group.memory):
        with contextlib.suppress(FileNotFoundError):
            return os.open(memory.directory / "memory.oom_control", os.O_RDONLY)
    return os.open(os.devnull, os.O_RDONLY)


def _record_start(directory: Path, pid: int) -> None:
    """As a supervisor on the host does for itself. The init knows only its pid in the container."""
    if not (stat := read_stat(pid)):
        raise SetupError("its Docker container ended before its command could start")
    words = f"boot={boot_id()} pid={pid} start_ticks={stat.start_ticks}"
    draft = directory / "draft"
    draft.write_text(f"version={records.VERSION} {words} at_ms={time.time_ns() // 1_000_000}\n")
    draft.rename(directory / "started")
