"""A job that fills a real file system, and its neighbour."""

import asyncio
import contextlib
import os
import shutil
import subprocess

import pytest

from executor.lifecycle.diagnostics import diagnostics
from executor.lifecycle.states import State
from executor.units import MB
from executor.usage.space import FileSystem
from nm.config.disks import QuotaConfig
from nm.core.applications.states import Application
from nm.core.disks.quotas import Quotas
from nm.core.disks.volumes import NodeDisks
from tests.contract import FOREVER, READY, STOP, open_rig, output
from tests.guest.cgroups.node import NodeExecutor, run, site_with
from tests.guest.helper.installation import ALICE, BOB, DAEMON, ROOT, as_daemon, new_layout
from tests.local.nm.core.test_disks import Rig as DiskRig
from tests.support import SKERRY, eventually

pytestmark = [pytest.mark.any_mode, pytest.mark.usefixtures("subtree")]
long = pytest.mark.long

TOP = ROOT / "small"
HERS, HIS = "application_1_0001", "application_1_0002"
# A command that takes all that is free but 5 MB, in the file $f.
TAKE = 'fallocate -l $(($(df -B1 --output=avail "$LOCAL_DIRS" | tail -1) - 5000000)) "$f"'


@contextlib.contextmanager
def mounted(device, *options):
    TOP.mkdir()
    run("mount", *options, device, TOP)
    shutil.chown(TOP, DAEMON)
    try:
        yield new_layout(TOP)
    finally:
        run("umount", TOP)
        TOP.rmdir()


@pytest.fixture
def small(spare_disk):
    run("mkfs.ext4", "-qF", "-m0", "-b4096", "-N2000", "-O^has_journal", spare_disk, "400M")
    with mounted(spare_disk) as layout:
        yield layout


@pytest.fixture(params=["ext4", *(["xfs"] if shutil.which("mkfs.xfs") else [])])
def with_projects(request, spare_disk):
    """tests/hosts adds the tools for XFS."""
    options = {
        "ext4": ["-qF", "-m0", "-b4096", "-Oquota,project,^has_journal", spare_disk, "400M"],
        "xfs": ["-qf", "-dsize=400m", spare_disk],
    }
    run(f"mkfs.{request.param}", *options[request.param])
    with mounted(spare_disk, "-oprjquota") as layout:
        yield layout


class Node:
    """The disks' part of a daemon. Bob has a container there, which writes when it is told to."""

    def __init__(self, rig):
        self.rig = rig
        self.disks = DiskRig(rig.executor, {})
        self.applications = [Application(HERS, ALICE), Application(HIS, BOB)]

    async def start(self, user, script):
        self.rig.user, self.rig.application = user, HERS if user == ALICE else HIS
        return self.rig.start(self.rig.spec(script))

    async def start_ready(self, user, script):
        self.rig.user, self.rig.application = user, HERS if user == ALICE else HIS
        return await self.rig.start_ready(script)


@contextlib.asynccontextmanager
async def open_node(layout):
    executor = NodeExecutor(site_with(), layout)
    async with open_rig(executor, ALICE) as rig:
        node = Node(rig)
        known = []
        of_node = NodeDisks(node.disks.disks, lambda: known)
        node.quotas = Quotas(QuotaConfig.from_site(executor.site), executor, rig.monitor, of_node)
        tasks = [asyncio.create_task(it.run()) for it in (node.quotas, node.disks.disks)]
        node.bob, node.bob_ended = await node.start_ready(
            BOB, f"trap 'head -c 12M /dev/zero >mine; exit $?' USR1; {READY}; {FOREVER}"
        )
        known += node.applications
        yield node
        for task in tasks:
            assert task.cancel()


def share_free(unit="bytes"):
    found = FileSystem.of(TOP)
    return getattr(found.free, unit) / getattr(found.total, unit)


async def bob_writes(node):
    assert node.bob.state is State.RUNNING
    node.bob.signal(10)
    return await node.bob_ended


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(f"f=$LOCAL_DIRS/output; {TAKE}", id="map output"),
        pytest.param(f"exec 9>gone; rm gone; f=/dev/fd/9; {TAKE}", id="deleted", marks=long),
        pytest.param(f"f=$LOG_DIRS/big; {TAKE}", id="logs", marks=long),
        pytest.param(f"mkdir d; exec 9>d/f; chmod 0 d; f=/dev/fd/9; {TAKE}", id="shut", marks=long),
        pytest.param("seq 3000 | xargs touch 2>/dev/null", id="inodes", marks=long),
        pytest.param("fallocate -l 250M g; cat /dev/zero >f", id="steady", marks=long),
    ],
)
def test_the_writer_is_stopped_its_room_returns_and_its_neighbour_goes_on(small, script):
    async def check():
        async with open_node(small) as node:
            _, ended = await node.start(ALICE, f"{script}; {FOREVER}")
            outcome = await ended
            assert outcome.exit_status == -109
            assert "Its application was the largest there" in diagnostics(outcome)

            await eventually(lambda: min(share_free(), share_free("inodes")) > 0.9)
            assert (await bob_writes(node)).exit_status == 0
            await eventually(lambda: node.disks.health.status().report == "")

    as_daemon(check)


@long
def test_output_that_keeps_the_nodes_one_disk_full_goes_without_any_container(small):
    async def check():
        async with open_node(small) as node:
            size = int(FileSystem.of(TOP).total.bytes * 0.92)
            _, ended = await node.start(ALICE, f"fallocate -l {size} $LOCAL_DIRS/output")
            await ended
            await eventually(lambda: share_free() > 0.9)
            await eventually(lambda: node.disks.health.status().report == "")
            assert (await bob_writes(node)).exit_status == 0

    as_daemon(check)


@long
def test_nobody_is_stopped_for_what_the_host_writes_and_who_fails_is_told(small):
    async def check():
        async with open_node(small) as node:
            alice, ended = await node.start_ready(ALICE, f"fallocate -l 200M f; {READY}; {FOREVER}")
            [volume] = node.quotas._pressure._volumes.values()
            await eventually(lambda: sum(volume.ledgers["bytes"].sizes.values()) > 200 * MB)
            run("fallocate", "-l", FileSystem.of(TOP).free.bytes - 5 * MB, TOP / "hdfs")

            told = diagnostics(await bob_writes(node))
            assert "was full while it ran" in told
            assert "something other than the node's running applications" in told
            await eventually(lambda: "is full" in node.disks.health.status().report)
            assert alice.state is State.RUNNING
            alice.stop(STOP)
            assert (await ended).exit_status == -105

    as_daemon(check)


@long
def test_a_neighbour_that_failed_meanwhile_learns_that_it_was_another_user(small):
    async def check():
        async with open_node(small) as node:
            other, failed = await node.start_ready(BOB, f"trap 'exit 1' USR1; {READY}; {FOREVER}")
            _, ended = await node.start(ALICE, f"f=f; {TAKE}; {FOREVER}")
            await ended
            other.signal(10)
            told = diagnostics(await failed)
            assert "Another user's application held" in told
            assert ALICE not in told and HERS not in told

    as_daemon(check)


@long
def test_under_a_project_quota_no_job_can_take_the_last_room_while_nothing_watches(with_projects):
    script = f"""
        for d in . /tmp $LOG_DIRS $LOCAL_DIRS/filecache; do lsattr -pd $d; done | cut -c-10 | uniq
        chattr -p 0 . || chattr -P . || echo kept
        for size in 64M 8M 1M; do while fallocate -l $size /tmp/$((++n)); do :; done; done
        {READY}; {FOREVER}
    """

    async def check():
        async with open_rig(NodeExecutor(site_with(), with_projects), ALICE) as rig:
            await rig.executor.prepare_application(rig.user, rig.application)
            container, _ = await rig.start_ready(script)
            project, kept = output(container.spec).split()
            assert (int(project) >> 16, kept) == (0x534B, "kept")
            assert 0.02 < share_free() < 0.03

            rig.user, rig.application = BOB, HIS
            assert (await rig.run("head -c 2M /dev/zero >mine"))[1].exit_status == 0

    as_daemon(check)


@long
def test_a_project_quota_counts_a_file_that_du_cannot_find(with_projects):
    program = """if True:
        import os, socket, time
        (ours, theirs), disk = socket.socketpair(), os.statvfs(os.environ["DISK"])
        fd = os.open(".", os.O_TMPFILE | os.O_RDWR)
        socket.send_fds(ours, [b"x"], [fd])
        os.posix_fallocate(fd, 0, int(disk.f_bavail - disk.f_blocks * 0.04) * disk.f_frsize)
        os.close(fd)
        time.sleep(600)
    """

    async def check():
        async with open_node(with_projects) as node:
            _, ended = await node.start(ALICE, f"DISK={TOP} /usr/bin/python3 -c '{program}'")
            assert (outcome := await ended).exit_status == -109, diagnostics(outcome)
            await eventually(lambda: FileSystem.of(node.bob.spec.work_dir).free.bytes > 200 * MB)
            assert (await bob_writes(node)).exit_status == 0

    as_daemon(check)


@long
def test_skerry_run_keeps_the_results_of_a_container_with_a_project(with_projects):
    argv = [SKERRY, "run", "--executor", "linux", "--user", ALICE, "--", "sh", "-c", "echo 1 >f"]
    run(*argv, env={**os.environ, "TMPDIR": str(TOP)}, cwd=TOP)
    [kept] = TOP.glob("skerry-results-*/f")
    assert int(run("lsattr", "-p", kept).split()[0]) >> 16 == 0x534B


@long
def test_skerry_run_stops_its_container_before_the_disk_is_full(small):
    argv = [SKERRY, "run", "--executor", "linux", "--user", ALICE, "--"]
    # The reserve of 20 MB lasts 5 s at this rate. Under emulation, one du can take a second.
    write = "while head -c 1M /dev/zero >>f; do sleep 0.25; done"
    argv += ["sh", "-c", f"fallocate -l 330M g; {write}"]
    done = subprocess.run(
        argv, env={**os.environ, "TMPDIR": str(TOP)}, cwd=TOP, capture_output=True, text=True
    )
    print(f"measured: free when it was stopped: {share_free():.1%}", done.stderr)
    assert "No space left on device" not in done.stderr
    assert (done.returncode, "was filling up" in done.stderr) == (143, True), done.stderr
