"""Boots the image once for each cgroup mode and saves the running machine, to be resumed at will.

Under emulation, a boot takes many times as long as resuming does.
"""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from vagrant.guest import machine, payload
from vagrant.guest.host import (
    HERE,
    GuestError,
    blank_disk,
    cache_root,
    cached,
    check_host,
    cpio,
    say,
    tool,
)
from vagrant.guest.image import image, qemu_command
from vagrant.guest.machine import Guest

KERNEL_ARGUMENTS = {
    "v1": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
    "hybrid": "systemd.unified_cgroup_hierarchy=0",
    "v2": "systemd.unified_cgroup_hierarchy=1",
}
MODES = tuple(KERNEL_ARGUMENTS)

# Where the agent's files go in the guest.
OVERLAY = {
    "agent.py": "usr/local/lib/guest/vagrant/guest",
    "channel.py": "usr/local/lib/guest/vagrant/guest",
    "agent.service": "etc/systemd/system",
}

NEEDLESS_UNITS = [
    "getty.target",
    "systemd-binfmt.service",
    "systemd-pstore.service",
    "systemd-update-utmp.service",
    "systemd-update-utmp-runlevel.service",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "sys-fs-fuse-connections.mount",
]

BOOT_SECONDS = 900

# The last line puts Python's library in the saved page cache.
SETTLE = """
systemctl is-system-running --wait || { systemctl --failed; journalctl --priority=warning; exit 1; }
udevadm settle --timeout=600
mkswap --quiet /dev/disk/by-id/virtio-swap
swapon /dev/disk/by-id/virtio-swap
sync
cat /usr/lib/python3.11/__pycache__/* /usr/lib/python3.11/*/__pycache__/* > /dev/null
"""

# The kernel patches its own code when the first cgroup is frozen or gets a cpuset, and again after
# the last. QEMU can keep a stale translation of such a place, and the guest then hangs or panics.
# So one of each always exists.
PIN_STATIC_KEYS = """
cd /sys/fs/cgroup
if [ -d freezer ]; then
    mkdir freezer/pinned cpuset/pinned
    echo FROZEN > freezer/pinned/freezer.state
else
    systemd-run --quiet --unit=pinned --slice=-.slice --property=AllowedCPUs=0-1 sleep infinity
fi
"""

# The clock stood still meanwhile, and the payload is another disk than the one seen at boot.
RESUME = """
date --set "@$1"
blockdev --flushbufs /dev/disk/by-id/virtio-payload
mount -t ext4 -o noatime /dev/disk/by-id/virtio-payload /opt
"""


@contextlib.contextmanager
def boot(mode: str = "v2") -> Iterator[Guest]:
    """A fresh guest in that cgroup mode, with the work tree's skerry in /opt/skerry."""
    with payload_disk() as disk, resume(mode, disk) as guest:
        yield guest


@contextlib.contextmanager
def payload_disk() -> Iterator[Path]:
    check_host()
    with tempfile.TemporaryDirectory(prefix="payload-", dir=cache_root()) as scratch:
        yield payload.build_disk(Path(scratch))


@contextlib.contextmanager
def resume(mode: str, payload_disk: Path) -> Iterator[Guest]:
    """Whatever the guest writes is thrown away, so any number can share the same files."""
    directory = snapshot(mode)
    command = [*_command(directory, mode, payload_disk), "-snapshot", "-incoming", "defer"]
    with machine.start(command, cwd=directory) as guest:
        _migrate(guest, "migrate-incoming", "exec:cat memory")
        guest.ask_qemu("cont")
        guest.run(["sh", "-ec", RESUME, "resume", str(time.time())], cwd="/", check=True)
        yield guest


def snapshot(mode: str) -> Path:
    if mode not in MODES:
        raise GuestError(f"there is no cgroup mode {mode!r}; choose from {', '.join(MODES)}")

    base = image()
    files = [HERE / name for name in (*OVERLAY, "snapshot.py")]
    qemu = tool("qemu-system-x86_64", "--version").decode()
    inputs: list[str | Path] = [str(base), qemu, str(payload.MEGABYTES), *files]
    return cached(f"booted-{mode}", inputs, lambda directory: _build(directory, base, mode))


def _command(directory: Path, mode: str, payload_disk: Path) -> list[str]:
    arguments = f"{KERNEL_ARGUMENTS[mode]} systemd.wants=agent.service"
    arguments += "".join(f" systemd.mask={unit}" for unit in NEEDLESS_UNITS)
    # Nothing is given up on because the host is busy.
    arguments += " systemd.default_timeout_start_sec=600"
    command = qemu_command(directory, cpus=2, kernel_arguments=arguments)

    disks = {
        "root": "file=root.qcow2,format=qcow2",
        "payload": f"file={str(payload_disk).replace(',', ',,')},format=raw",
        "swap": "file=swap.raw,format=raw",
        "spare": "file=spare.raw,format=raw",
    }
    for name, source in disks.items():
        command += ["-drive", f"{source},id={name},if=none,cache=unsafe,discard=unmap"]
        command += ["-device", f"virtio-blk,drive={name},serial={name}"]
    return command


def _build(directory: Path, base: Path, mode: str) -> None:
    say(f"booting in mode {mode}, once")
    (directory / "kernel").symlink_to(base / "kernel")
    (directory / "initrd").write_bytes((base / "initrd").read_bytes() + _overlay())
    backing = ["-F", "raw", "-b", str(base / "root.raw")]
    tool("qemu-img", "create", "-f", "qcow2", *backing, directory / "root.qcow2")
    blank_disk(directory / "payload.raw", megabytes=payload.MEGABYTES)
    blank_disk(directory / "swap.raw", megabytes=1024)
    blank_disk(directory / "spare.raw", megabytes=1024)

    command = _command(directory, mode, directory / "payload.raw")
    with machine.start(command, cwd=directory) as guest:
        _wait_for_agent(guest)
        for script in SETTLE, PIN_STATIC_KEYS:
            guest.run(["sh", "-ec", script], cwd="/", timeout=BOOT_SECONDS, check=True)
        guest.ask_qemu("stop")
        guest.ask_qemu("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        _migrate(guest, "migrate", "exec:cat > memory.partial && mv memory.partial memory")
        while not (directory / "memory").exists():
            guest.ask_qemu("query-status")
            time.sleep(0.05)


def _overlay() -> bytes:
    with tempfile.TemporaryDirectory() as tree:
        for name, place in OVERLAY.items():
            Path(tree, "overlay", place).mkdir(parents=True, exist_ok=True)
            shutil.copy(HERE / name, Path(tree, "overlay", place))
        return cpio(Path(tree))


def _wait_for_agent(guest: Guest) -> None:
    """What is sent before the agent has opened its port is lost."""
    deadline = time.monotonic() + BOOT_SECONDS
    while time.monotonic() < deadline:
        devices = guest.ask_qemu("query-chardev")
        if any(device["label"] == "agent" and device["frontend-open"] for device in devices):
            return
        time.sleep(0.2)
    raise GuestError(f"the guest did not boot in {BOOT_SECONDS} s:\n{guest.console()[-4000:]}")


def _migrate(guest: Guest, command: str, uri: str) -> None:
    guest.ask_qemu(command, uri=uri)
    while (progress := guest.ask_qemu("query-migrate")).get("status") != "completed":
        if progress.get("status") == "failed":
            raise GuestError(f"{command} failed: {progress.get('error-desc')}")
        time.sleep(0.05)
