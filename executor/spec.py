"""Everything that is decided about a container before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from executor.layout import Layout

LAUNCH_SCRIPT = "launch_container.sh"
PRIVATE_TMP_DIRS = {"/tmp": ".tmp", "/var/tmp": ".var-tmp"}
"""Where a sandbox's own lie in the work directory, as in native/helper/view.c."""
GPU_RESOURCE = "yarn.io/gpu"
"""The name of YARN's resource type, and of Hadoop's plugin for it."""


class Gpu(NamedTuple):
    smi_index: int
    """Its place in the list of nvidia-smi."""
    minor: int
    """The minor number of its device file, /dev/nvidiaN."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """None means that nobody asked for the limit."""

    memory_bytes: int | None = None
    pmem_kills: bool = True
    """False where a site turned the check off: the size is then only bookkeeping."""
    vmem_ratio: float | None = None
    vmem_kills: bool = True
    """False to warn about address space beyond the ratio, and let the container live."""

    vcores: int | None = None
    """A share of the node, as the scheduler counts it. The default executor only books it."""
    cpus: frozenset[int] | None = None
    """The processors that the container is pinned to."""
    memory_nodes: frozenset[int] | None = None
    """The NUMA nodes that its memory comes from."""

    gpus: int | None = None
    """How many GPUs it has to itself. The kernel denies it the others."""

    pids: int | None = None
    read_bps: int | None = None
    write_bps: int | None = None
    read_iops: int | None = None
    write_iops: int | None = None
    io_weight: int | None = None

    network: str | None = None
    """host, none or bridge. None leaves the choice to the site and the job."""
    egress_bps: int | None = None
    ingress_bps: int | None = None

    opportunistic: bool = False
    borrower: bool = False
    """It runs on memory that owners have reserved and do not use, and makes way for them."""
    master: bool = False
    """An ApplicationMaster, which is the last of its kind to make way."""
    burst_bytes: int = 0
    """How far it may exceed `memory_bytes`, for as long as the node has the room."""

    @property
    def expendable(self) -> bool:
        """Whether it has to make way even while it is within its size."""
        return self.borrower or self.opportunistic

    @property
    def ceiling_bytes(self) -> int | None:
        """The memory at which it is killed, however empty the node is."""
        return None if self.memory_bytes is None else self.memory_bytes + self.burst_bytes

    @property
    def vmem_bytes(self) -> int | None:
        if self.memory_bytes is None or self.vmem_ratio is None:
            return None
        return int(min(self.memory_bytes * self.vmem_ratio, 2**63 - 1))


@dataclass(frozen=True)
class Program:
    """A command whose arguments and environment values reach it untouched."""

    argv: tuple[str, ...]


@dataclass(frozen=True)
class ShellCommand:
    """A command as YARN's clients send it: it and its environment are expanded by bash."""

    words: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ContainerSpec:
    """What an executor is given."""

    id: str
    application_id: str
    user: str
    """Whose job this is. The executor decides which local account runs it."""
    layout: Layout
    disk: int = 0
    """Spreads containers over the layout's directories: any number, taken modulo their count."""

    command: Program | ShellCommand
    environment: Mapping[str, str] = field(default_factory=dict)
    """The job's variables."""
    inherited_environment: Mapping[str, str] = field(default_factory=dict)
    """Defaults from the node, which the job's variables override."""
    node_environment: Mapping[str, str] = field(default_factory=dict)
    """Facts from the node, which override the job's variables."""
    private_environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More such facts, kept out of the launch script, since that may be copied to the logs."""

    links: Mapping[str, Path] = field(default_factory=dict)
    """Symbolic links to make in the work directory, by their relative names."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Private files to write into the work directory, such as tokens."""

    limits: Limits = field(default_factory=Limits)
    grace_seconds: float = 0.25
    """The time between SIGTERM and SIGKILL."""
    priority: int = 0
    """What is added to the niceness."""
    debug_info: bool = False
    """Copy the launch script and a listing of the work directory to the logs."""
    attached: bool = False
    """The container uses the caller's standard streams, and ends if the caller dies."""
    in_image: bool = False
    """The launch script runs in a Docker image, and finds its links already made."""
    start_dir: Path | None = None
    """Where a Program starts, if not in the work directory. Nothing is made or removed there."""

    @property
    def data_dirs(self) -> tuple[Path, ...]:
        """Where it is expected to write, so that a limit on I/O has to hold there."""
        return (self.start_dir,) if self.start_dir else self.layout.local_dirs

    @cached_property
    def work_dirs(self) -> list[Path]:
        return [
            top / self.id for top in self.layout.application_dirs(self.user, self.application_id)
        ]

    @cached_property
    def log_dirs(self) -> list[Path]:
        return [top / self.id for top in self.layout.application_log_dirs(self.application_id)]

    @cached_property
    def work_dir(self) -> Path:
        return self._pick(self.work_dirs)

    @cached_property
    def log_dir(self) -> Path:
        return self._pick(self.log_dirs)

    @cached_property
    def state_dir(self) -> Path:
        """Where the supervisor records the container's identity and its exit."""
        return self._pick(self.layout.application_state_dirs(self.application_id)) / self.id

    def identity_variables(self) -> dict[str, str]:
        """What tells a container who and where it is, on a node and in `skerry run` alike."""
        application_dirs = self.layout.application_dirs(self.user, self.application_id)
        return {
            "CONTAINER_ID": self.id,
            "LOCAL_DIRS": ",".join(map(str, application_dirs)),
            "LOCAL_USER_DIRS": ",".join(f"{path}/" for path in self.layout.user_dirs(self.user)),
            "LOG_DIRS": ",".join(map(str, self.log_dirs)),
            "USER": self.user,
            "LOGNAME": self.user,
            "PWD": str(self.start_dir or self.work_dir),
        }

    def _pick(self, paths: list[Path]) -> Path:
        return paths[self.disk % len(paths)]
