"""What a job finds in its container, and what the policy keeps from it."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from executor.cgroups import subtree
from executor.cgroups.settings import HIERARCHY
from executor.errors import SetupError
from executor.launch.sessions import Session
from executor.lifecycle.diagnostics import diagnostics
from executor.outcome import Reason
from executor.paths import POLICY
from executor.root.docker import sources
from executor.runtimes import selection
from executor.runtimes.docker import settings
from executor.spec import Limits, Program, ShellCommand
from executor.units import MB
from tests.contract import FOREVER, READY, STOP, open_rig, output
from tests.guest.cgroups.node import NodeExecutor, groups_of, kernel_holds, pids_of, site_with
from tests.guest.docker import engine
from tests.guest.docker.node import docker, open_node
from tests.guest.helper.installation import ALICE, BANNED, new_layout
from tests.support import eventually, processes_of

FILES = Path("/srv/docker-tests")


@pytest.fixture
def files():
    for name in "ro", "rw", "rw/closed/inner", "secret":
        (FILES / name).mkdir(parents=True)
        (FILES / name / "name").write_text(f"{name}\n")
    (FILES / "rw").chmod(0o777)
    (FILES / "ro").chmod(0o777)
    (FILES / "rw/closed").chmod(0o700)
    (FILES / "rw/link").symlink_to(FILES / "secret")
    yield FILES
    shutil.rmtree(FILES)


@pytest.mark.modes("v1", "v2")
async def test_it_has_the_jobs_account_and_limits_and_no_way_to_the_hosts_disk():
    script = f"""
        id -u; id -G | grep -c ' '; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status
        head -c 1 /disk 2>&1 | grep -o 'not permitted'
        group=$(grep ^0:: /proc/self/cgroup | cut -d: -f3)
        cat /sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup$group/memory.max
        echo -1 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj
        echo $FROM_IMAGE; {READY}; {FOREVER}
    """
    limits = Limits(memory_bytes=48 * MB, vcores=2, pids=33, read_bps=50 * MB)
    async with open_node() as rig:
        container, ended = await rig.start_ready(script, limits=limits)
        spec = container.spec
        assert kernel_holds(spec, "pids.max", "pids.max") == "33"
        assert kernel_holds(spec, "cpu.shares", "cpu.weight") in ("2048", "200")
        assert str(50 * MB) in kernel_holds(spec, "blkio.throttle.read_bps_device", "io.max")
        assert pids_of(spec) and engine.containers() == [spec.id]
        with pytest.raises(SetupError, match=f"docker exec -it {spec.id}"):
            await rig.executor.enter(spec, container.watch.running, Session(("sh",), (0, 1, 2)))
        container.stop(STOP)
        await ended

    assert output(spec).splitlines() == [
        *("2001", "1", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000021", "NoNewPrivs:\t1"),
        *("not permitted", str(48 * MB), "0", "yes"),
    ]
    assert (engine.containers(), groups_of(spec), os.listdir(sources.PINS)) == ([], [], [])


@pytest.mark.any_mode
@pytest.mark.long
async def test_mounts_tmpfs_host_name_and_ports_are_as_asked(files):
    variables = docker(
        MOUNTS=f"{files}/ro:/in:ro,{files}/rw:/out:rw+rslave,shipped:/etc/shipped:ro",
        TMPFS_MOUNTS="/scratch",
        CONTAINER_NETWORK="bridge",
        CONTAINER_HOSTNAME="worker-1",
        PORTS_MAPPING="127.0.0.1:18080:80",
    )
    script = f"""
        cat /in/name /etc/shipped shipped /proc/sys/kernel/hostname; stat -f -c %T /scratch
        touch /in/new 2>&1 | grep -o Read-only; touch /out/new /scratch/new; ls /sys/class/net
        {READY}; {FOREVER}
    """
    async with open_node() as rig:
        (shipped := rig.executor.layout.public_caches()[0] / "file").write_text("shipped\n")
        container, ended = await rig.start_ready(
            script, environment=variables, links={"shipped": shipped}
        )
        found = json.loads(engine.api("GET", f"/containers/{container.spec.id}/json"))
        container.stop(STOP)
        await ended

    assert output(container.spec).split() == [
        *("ro", "shipped", "shipped", "worker-1", "tmpfs", "Read-only", "eth0", "lo")
    ]
    assert (files / "rw/new").stat().st_uid == 2001
    assert found["NetworkSettings"]["Ports"] == {
        "80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "18080"}]
    }


@pytest.mark.any_mode
async def test_the_policy_refuses_before_anything_is_made(files):
    refused = [
        (docker(IMAGE="elsewhere/tools"), "docker.trusted.registries"),
        (docker(MOUNTS=f"{files}/ro:/in:rw"), "docker.allowed.rw-mounts"),
        (docker(MOUNTS=f"{files}/rw/link:/in:ro"), f"read-only mount of {files}/secret"),
        (docker(MOUNTS=f"{files}/rw/closed/inner:/in:ro"), "out of its reach"),
        (docker(RUN_PRIVILEGED_CONTAINER="true"), "docker.privileged-containers.enabled"),
        ({selection.VARIABLE: "default"}, "Requested runtime not allowed"),
    ]
    site = {settings.PRIVILEGED.key: "true", settings.PRIVILEGED_ACL.key: "*"}
    async with open_node(site) as rig:
        for variables, cause in refused:
            _, outcome = await rig.run("true", environment=variables)
            assert outcome.reason is Reason.SETUP_FAILED
            assert cause in diagnostics(outcome)
        rig.user = BANNED
        assert "banned" in diagnostics((await rig.run("true"))[1])
    assert engine.containers() == []


@pytest.mark.any_mode
@pytest.mark.long
async def test_a_source_that_becomes_a_link_after_its_check_is_not_followed(files, monkeypatch):
    (source := files / "rw/source").mkdir()
    (source / "name").write_text("checked\n")

    def swap_then_pin(fd, directory, pin=sources.pin):
        if os.readlink(f"/proc/self/fd/{fd}") == str(source):
            source.rename(files / "rw/moved")
            source.symlink_to(files / "secret")
        return pin(fd, directory)

    monkeypatch.setattr(sources, "pin", swap_then_pin)
    async with open_node() as rig:
        spec, _ = await rig.run("cat /in/name", environment=docker(MOUNTS=f"{source}:/in:ro"))
    assert source.is_symlink()
    assert output(spec) == "checked\n"


@pytest.mark.any_mode
@pytest.mark.long
async def test_a_privileged_container_runs_where_all_three_allow_it():
    before = POLICY.read_text()
    POLICY.write_text(before + "docker.privileged-containers.enabled=true\n")
    site = {settings.PRIVILEGED.key: "true", settings.PRIVILEGED_ACL.key: ALICE}
    try:
        async with open_node(site) as rig:
            variables = docker(RUN_PRIVILEGED_CONTAINER="true")
            spec, _ = await rig.run("head -c 1 /disk >/dev/null && id -u", environment=variables)
    finally:
        POLICY.write_text(before)
    assert output(spec) == "2001\n"


@pytest.mark.any_mode
@pytest.mark.long
async def test_an_image_without_bash_runs_programs_and_its_entry_point_but_no_script():
    bare = docker(IMAGE=engine.BARE_IMAGE)
    entry_point = bare | docker(RUN_OVERRIDE_DISABLE="true")
    small = Limits(memory_bytes=16 * MB)
    async with open_node() as rig:
        program, entered, script = await asyncio.gather(
            rig.run(Program(("/hog", "64")), environment=bare, limits=small),
            rig.run(ShellCommand(("64", "1>x")), environment=entry_point, limits=small),
            rig.run(ShellCommand(("true",)), environment=bare),
        )
    assert program[1].exit_status == entered[1].exit_status == -104
    assert (script[1].reason, script[1].exit_status) == (Reason.SETUP_FAILED, 127)
    assert "bash: command not found in the image" in diagnostics(script[1])


@pytest.mark.any_mode
@pytest.mark.long
async def test_under_the_linux_executor_each_job_chooses():
    site = site_with({selection.ALLOWED.key: "default,docker"})
    asking = {selection.VARIABLE: "docker", **docker(IMAGE=engine.IMAGE)}
    script = "test -e /hog"
    async with open_rig(NodeExecutor(site, new_layout()), ALICE) as rig:
        assert (await rig.run(script, environment=asking))[1].exit_status == 0
        assert (await rig.run(script))[1].exit_status == 1
    async with open_rig(NodeExecutor(site_with(), new_layout()), ALICE) as rig:
        _, outcome = await rig.run(script, environment=asking)
    assert selection.ALLOWED.key in diagnostics(outcome)


@pytest.mark.any_mode
@pytest.mark.long
async def test_a_kill_through_the_engine_is_explained():
    async with open_node() as rig:
        container, ended = await rig.start_ready(f"{READY}; {FOREVER}")
        await asyncio.to_thread(engine.api, "POST", f"/containers/{container.spec.id}/kill")
        outcome = await ended
    assert (outcome.reason, outcome.exit_status) == (Reason.SIGNALLED, 137)
    assert "killed from outside" in diagnostics(outcome)


@pytest.mark.any_mode
@pytest.mark.long
async def test_a_sweep_removes_this_nodes_containers_when_their_delay_is_over():
    delaying = {
        settings.DELAYED_REMOVAL.key: "true",
        "yarn.nodemanager.delete.debug-delay-sec": "15",
        settings.SWEEP_INTERVAL.key: "1s",
    }
    elsewhere = {HIERARCHY.key: "/neighbour"}
    async with open_node(delaying) as rig, open_node(elsewhere) as neighbour:
        other, other_ended = await neighbour.start_ready(f"{READY}; {FOREVER}")
        kept, _ = await rig.run("true", environment=docker(DELAYED_REMOVAL="true"))
        assert kept.id in engine.containers()

        await rig.executor.sweep(keep=())
        await eventually(lambda: kept.id not in engine.containers(), 120)
        assert processes_of(other.spec.id)
        other.stop(STOP)
        await other_ended
    subtree.withdraw(site_with(elsewhere))


@pytest.mark.any_mode
@pytest.mark.long
async def test_the_policys_selinux_label_reaches_the_engine():
    before = POLICY.read_text()
    POLICY.write_text(before + "docker.selinux-label=disable\n")
    try:
        async with open_node() as rig:
            container, ended = await rig.start_ready(f"{READY}; {FOREVER}")
            found = json.loads(engine.api("GET", f"/containers/{container.spec.id}/json"))
            container.stop(STOP)
            await ended
    finally:
        POLICY.write_text(before)
    assert found["HostConfig"]["SecurityOpt"] == ["no-new-privileges", "label=disable"]
