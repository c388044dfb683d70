"""`skerry run`, with no daemon and no unit."""

import json
import os
import pwd
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from executor.backends.linux import LinuxExecutor
from executor.backends.rootless import VARIABLE
from executor.cgroups import settings, subtree
from executor.cgroups.manager import count_cores
from executor.spec import Limits
from executor.units import MB
from tests.contract import FOREVER, READY, STOP, is_ready, open_rig
from tests.guest.cgroups.node import (
    CGROUPS,
    HOG,
    directory_of,
    groups_of,
    hog,
    holding_unit,
    open_node,
    run,
    site_with,
)
from tests.guest.helper.installation import ALICE, BOB, new_layout
from tests.support import SKERRY, eventually


@pytest.fixture(autouse=True)
def plain_host(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    yield
    subtree.withdraw(site_with())


def open_lone(chosen=None):
    return open_rig(LinuxExecutor(site_with(chosen), new_layout()), ALICE)


def test_root_runs_a_container_as_another_user_under_the_kernels_limits(tmp_path):
    options = ["--executor", "linux", "--user", ALICE, "--memory", "16M", "--vcores", "2"]
    options += ["--pids", "9", "--read-bps", "50M", "--report", tmp_path / "report"]
    result = subprocess.run(
        [SKERRY, "run", *options, "--", "sh", "-c", f"id -un; exec {HOG} 64"],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (137, "alice\n"), result.stderr
    assert "killed by the kernel: 16 MB of 16 MB physical memory used" in result.stderr

    report = json.loads((tmp_path / "report").read_text())
    assert (report["reason"], report["exit_status"]) == ("pmem", -104)
    assert not list(CGROUPS.glob(f"**/{subtree.LONE}/container_*"))


@pytest.mark.any_mode
def test_a_job_of_the_default_executor_is_not_shielded_from_the_oom_killer_with_its_node():
    shielded = ["choom", "--adjust=-900", "--", SKERRY, "run", "--executor", "default"]
    score = subprocess.check_output([*shielded, "--", "cat", "/proc/self/oom_score_adj"])
    assert score == b"0\n"


def as_alice(*words):
    argv = [SKERRY, "run", "--executor", "linux", "--user", ALICE, "--report", "-", *words]
    result = subprocess.run(argv, capture_output=True, text=True)
    output, brace, report = result.stdout.partition("{")
    assert brace, result.stderr
    return output, json.loads(brace + report)


@pytest.mark.modes("v1")
def test_a_write_limit_on_v1_needs_the_setting_that_its_error_names():
    key = settings.DIRECT_WRITES_ONLY.key
    _, report = as_alice("--write-bps", "10M", "true")
    assert report["reason"] == "setup_failed" and f"{key}=true" in report["diagnostics"]
    _, report = as_alice("--write-bps", "10M", "-D", f"{key}=true", "true")
    assert report["exit_status"] == 0


@pytest.mark.long
def test_the_cpu_percentage_caps_a_lone_run():
    percentage = f"{settings.CPU_PERCENTAGE.key}=25"
    _, report = as_alice("-D", percentage, "--timeout", "4s", "sh", "-c", "yes >/dev/null")
    cores, cap = report["cpu_seconds"] / report["wall_seconds"], count_cores(False) / 4
    print(f"measured: cores under a cap of {cap}: {cores:.2f}")
    assert cores < cap * 1.15 and report["counters"]["cpu_throttled_seconds"] > 0


@pytest.mark.long
@pytest.mark.any_mode
def test_another_accounts_files_are_limited_and_kept():
    script = "mkdir -m 700 d; head -c 3M /dev/zero > d/big; sleep 600"
    earlier = set(Path("/var/tmp").glob("skerry-*"))  # Other tests kill their runs.
    _, report = as_alice("-D", "skerry.application.max-disk=2m", "sh", "-c", script)
    assert report["exit_status"] == -109
    kept = Path(report["results"])
    assert set(Path("/var/tmp").glob("skerry-*")) - earlier == {kept}
    assert (os.listdir(kept), (kept / "d/big").stat().st_size) == (["d"], 3 * MB)
    shutil.rmtree(kept)


@pytest.mark.long
@pytest.mark.any_mode
def test_shipped_files_among_the_results_are_copied_with_the_jobs_own_rights():
    script = "mkdir out; mv passwd out; ln -sf /etc/shadow $(readlink group)"
    _, report = as_alice("--file=/etc/passwd", "--file=/etc/group", "sh", "-c", script)
    kept = Path(report["results"])
    copy = kept / "out/passwd"
    assert (copy.is_symlink(), copy.owner()) == (False, ALICE)
    assert copy.read_text() == Path("/etc/passwd").read_text()
    assert (kept / "group").readlink() == Path("/etc/shadow")
    shutil.rmtree(kept)


@pytest.mark.long
@pytest.mark.any_mode
def test_a_sites_bandwidth_is_refused_on_the_hosts_network():
    _, report = as_alice("-D", "skerry.network.egress-bps=1m", "true")
    assert "Add --network bridge" in report["diagnostics"]


async def test_a_lone_run_and_a_node_leave_each_other_alone():
    elastic = {settings.ELASTIC.key: "true"}
    with holding_unit():
        async with open_node(settings=elastic) as node, open_lone(elastic) as lone:
            mine, my_end = await lone.start_ready(f"{READY}; {FOREVER}")
            await node.executor.sweep()
            theirs, their_end = await node.start_ready(f"{READY}; {FOREVER}")
            await lone.executor.sweep(keep={mine.spec.id})

            # This is more than the node has.
            _, outcome = await lone.run(hog(112), limits=Limits(memory_bytes=128 * MB))
            assert outcome.exit_status == 0

            for container, ended in [(mine, my_end), (theirs, their_end)]:
                container.stop(STOP)
                assert (await ended).exit_status == STOP.exit_status


async def test_a_lone_run_removes_what_a_dead_one_left_and_no_more():
    async with open_lone() as rig:
        running = await rig.launch(dead := rig.spec(f"{READY}; {FOREVER}"))
        await eventually(lambda: is_ready(dead))
        rig.specs.clear()
    assert directory_of(dead, "memory", subtree.LONE).is_dir()
    running.signal(signal.SIGHUP)
    await running.wait()

    async with open_lone() as rig:
        await rig.executor.prepare(starting := rig.spec("true"))
        async with open_lone():
            pass
        assert groups_of(dead) == []
        assert directory_of(starting, "memory", subtree.LONE).is_dir()


@pytest.fixture(scope="module")
def login():
    """Runs `skerry run` in a login session of Bob's, whose cgroup belongs to root."""

    def skerry_run(*arguments, variables=""):
        line = f"{variables} {SKERRY} run {shlex.join(map(str, arguments))}"
        return subprocess.run(["runuser", "-l", BOB, "-c", line], capture_output=True, text=True)

    manager = f"user@{pwd.getpwnam(BOB).pw_uid}.service"
    run("loginctl", "enable-linger", BOB)
    run("systemctl", "start", manager)
    yield skerry_run
    run("loginctl", "disable-linger", BOB)
    run("systemctl", "stop", manager)


@pytest.mark.modes("v2")
def test_without_root_a_login_gets_hard_limits(login):
    script = f"cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); cat pids.max; {HOG} 64"
    result = login("--memory", "16M", "--pids", "9", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (137, "9\n"), result.stderr
    assert "killed by the kernel: 16 MB of 16 MB" in result.stderr


@pytest.mark.long
@pytest.mark.modes("v2")
def test_without_root_a_setting_alone_gets_a_cgroup(login):
    script = "pwd; cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.max"
    result = login("-D", f"{settings.CPU_PERCENTAGE.key}=25", "--", "sh", "-c", script)
    assert result.stdout == f"/\n{25000 * count_cores(False)} 100000\n", result.stderr


@pytest.mark.modes("v2")
def test_without_root_what_is_not_delegated_is_refused(login):
    result = login("--write-bps", "10M", "--", "true")
    assert result.returncode == 125
    assert "the io controller is not delegated" in result.stderr


@pytest.mark.modes("v2")
def test_without_root_the_cgroup_can_be_declined(login):
    result = login("--memory", "16M", "--", HOG, "24", "0", variables=f"{VARIABLE}=false")
    assert "killed by the memory monitor" in result.stderr


@pytest.mark.modes("v2")
def test_without_root_a_subtree_that_was_handed_over_is_used():
    given = CGROUPS / "given"
    (given / "shell").mkdir(parents=True)
    for path in [given, *given.rglob("*")]:
        shutil.chown(path, ALICE)

    line = f"echo 0 >{given}/shell/cgroup.procs; setpriv --reuid {ALICE} --clear-groups "
    line += f"--regid {ALICE} {SKERRY} run --memory 16M -- {HOG} 64; true"
    try:
        result = subprocess.run(["sh", "-c", line], capture_output=True, text=True, cwd="/")
    finally:
        for directory, _, _ in os.walk(given, topdown=False):
            os.rmdir(directory)
    assert "killed by the kernel" in result.stderr


@pytest.mark.modes("hybrid")
def test_without_root_and_without_v2_memory_is_polled():
    command = [SKERRY, "run", "--memory", "16M", "--", HOG, "24", "0"]
    result = subprocess.run(command, user=BOB, capture_output=True, text=True, cwd="/")
    assert "killed by the memory monitor" in result.stderr
