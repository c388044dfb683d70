"""The test machine is what the other tests take it for."""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

import executor

CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def mounts(file_system):
    rows = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    return {row[1]: set(row[3].split(",")) for row in rows if row[2] == file_system}


def v1_controllers():
    return set().union(*mounts("cgroup").values())


def words(path):
    return set(Path(path).read_text().split())


def test_the_mode_is_the_one_the_kernel_was_asked_for(cgroup_mode):
    arguments = words("/proc/cmdline")
    if "systemd.legacy_systemd_cgroup_controller=1" in arguments:
        assert cgroup_mode == "v1"
    elif "systemd.unified_cgroup_hierarchy=0" in arguments:
        assert cgroup_mode == "hybrid"
    else:
        assert cgroup_mode == "v2"


@pytest.mark.modes("v1")
def test_pure_v1_has_no_unified_hierarchy():
    assert not mounts("cgroup2")
    assert v1_controllers() >= CONTROLLERS | {"blkio", "freezer"}


@pytest.mark.modes("hybrid")
def test_hybrid_has_a_unified_hierarchy_without_the_controllers():
    assert list(mounts("cgroup2")) == ["/sys/fs/cgroup/unified"]
    assert not words("/sys/fs/cgroup/unified/cgroup.controllers") & CONTROLLERS
    assert v1_controllers() >= CONTROLLERS | {"blkio", "freezer"}


@pytest.mark.modes("v2")
def test_pure_v2_has_no_v1_hierarchy():
    assert not mounts("cgroup")
    assert list(mounts("cgroup2")) == ["/sys/fs/cgroup"]
    assert words("/sys/fs/cgroup/cgroup.controllers") >= CONTROLLERS | {"io"}


def test_there_is_swap_and_cgroups_count_it(cgroup_mode):
    assert output("swapon", "--noheadings")
    if cgroup_mode == "v2":
        assert Path("/sys/fs/cgroup/system.slice/memory.swap.max").exists()
    else:
        assert Path("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes").exists()


@pytest.mark.modes("v1", "hybrid")
def test_it_survives_a_freezer_that_comes_and_goes_beside_signals():
    (group := Path("/sys/fs/cgroup/freezer/coming-and-going")).mkdir()
    with subprocess.Popen(["bash", "-c", "trap : USR1; while :; do kill -USR1 $$; done"]) as busy:
        try:
            for state in ("FROZEN", "THAWED") * 1000:
                (group / "freezer.state").write_text(state)
            assert busy.poll() is None
        finally:
            busy.kill()
            group.rmdir()


def test_the_emulated_guest_has_no_way_out():
    # Vagrant needs a network to reach its machines; the QEMU guest has a serial port instead.
    emulated = Path("/etc/systemd/system/agent.service").exists()
    cards = list(Path("/sys/class/net").glob("*/device"))
    routes = output("ip", "route", "show", "default")
    assert (bool(cards), bool(routes)) == (not emulated, not emulated)


@pytest.mark.any_mode
def test_the_spare_disk_is_blank_and_can_have_weights(spare_disk):
    queue = Path("/sys/block", spare_disk.name)
    assert output("wipefs", spare_disk) == ""
    assert int((queue / "size").read_text()) * 512 == 1 << 30
    assert "bfq" in (queue / "queue/scheduler").read_text()


@pytest.mark.any_mode
def test_the_kernel_has_what_the_tests_use():
    assert os.cpu_count() == 2
    assert Path("/proc/pressure/memory").read_text().startswith("some ")
    modules = ["dm_mod", "overlay", "veth", "bridge", "nf_tables", "sch_htb", "sch_tbf"]
    output("modprobe", "--dry-run", "--all", *modules)


@pytest.mark.any_mode
def test_docker_is_installed_but_not_started():
    for unit in ("docker.service", "docker.socket", "docker-registry.service"):
        assert output("systemctl", "show", "--value", "-p", "UnitFileState", unit) == "disabled\n"


@pytest.mark.any_mode
def test_skerry_is_installed_as_root_would():
    assert Path(executor.__file__).is_relative_to("/opt/skerry")
    assert Path(importlib.util.cache_from_source(executor.__file__)).exists()

    loose = ["(", "!", "-user", "root", "-o", "-perm", "/022", ")"]
    assert output("find", "/opt/skerry", "!", "-type", "l", *loose) == ""
