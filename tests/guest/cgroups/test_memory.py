import asyncio
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from executor.cgroups import settings
from executor.errors import ExecutorError, UnenforceableLimit
from executor.lifecycle.diagnostics import diagnostics
from executor.outcome import Reason
from executor.spec import Limits
from executor.units import MB
from tests.contract import STOP, output
from tests.guest.cgroups.node import (
    CGROUPS,
    HOG,
    groups_of,
    hog,
    is_v2,
    kernel_holds,
    open_node,
    pids_of,
    start_hog,
    steps_taken,
    under_the_daemons_account,
)
from tests.support import eventually

SMALL = Limits(memory_bytes=16 * MB)
ONE_AT_A_TIME = {settings.GROUP_KILL.key: "false"}
ELASTIC = {settings.ELASTIC.key: "true", settings.MEMORY_ENFORCED.key: "false"}


def fill_cache(megabytes):
    return f"dd if=/dev/zero of=file bs=1M count={megabytes} status=none"


@pytest.mark.timeout(900)
@under_the_daemons_account
@pytest.mark.long
async def test_a_hundred_kills_in_a_row_are_each_minus_104(layout):
    async with open_node(layout) as rig:
        for number in range(100):
            # The victim is the main process, or the child of a shell that would exit with 0.
            command = hog(64) if number % 4 else f"{HOG} 64; exit 0"
            spec, outcome = await rig.run(command, limits=Limits(memory_bytes=4 * MB))
            assert (number, outcome.exit_status, outcome.ended_by) == (number, -104, "the kernel")
            assert "4 MB of 4 MB physical memory used" in diagnostics(outcome).splitlines()[0]
            assert groups_of(spec) == []
            rig.specs.clear()


@pytest.mark.parametrize("ending", ["exit 137", "kill -KILL $$"])
async def test_137_is_no_kernel_kill_even_at_the_limit(ending):
    async with open_node() as rig:
        _, outcome = await rig.run(f"{fill_cache(20)}; {ending}", limits=SMALL)
    assert outcome.counters["peak_memory_with_cache_bytes"] > 15 * MB
    assert outcome.exit_status == 137


@under_the_daemons_account
async def test_a_kill_names_its_victim_and_splits_the_memory(layout):
    async with open_node(layout) as rig:
        container, ended = await start_hog(rig, hog("8s", 64), limits=Limits(memory_bytes=32 * MB))
        watch = rig.monitor.watches[container.spec.id]
        await eventually(lambda: watch.usage.shared_bytes > 7 * MB)
        [victim] = pids_of(container.spec)
        container.signal(signal.SIGUSR1)
        outcome = await ended

    assert f"process {victim} ('hog')" in diagnostics(outcome).splitlines()[1]
    assert outcome.peak_memory_bytes == pytest.approx(32 * MB, abs=MB)
    assert outcome.usage.shared_bytes == pytest.approx(8 * MB, abs=MB)
    assert outcome.usage.anonymous_bytes == pytest.approx(24 * MB, abs=2 * MB)


async def test_without_group_kill_a_survivor_is_told():
    async with open_node(settings=ONE_AT_A_TIME) as rig:
        spec, survived = await rig.run(f"{HOG} 64; echo $?", limits=SMALL)
        _, passed_on = await rig.run(f"{HOG} 64; exit $?", limits=SMALL)

    assert (survived.exit_status, output(spec)) == (0, "137\n")
    assert "reached its memory limit of 16 MB, and the kernel killed" in diagnostics(survived)
    assert passed_on.exit_status == -104


async def test_group_kill_ends_a_parent_that_would_live_on():
    async with open_node() as rig:
        _, outcome = await rig.run(f"{HOG} 64; sleep 600", limits=SMALL)
    assert outcome.exit_status == -104


async def test_a_kill_by_the_hosts_oom_killer_is_not_the_containers_fault():
    # Its cache fills the limit first, so that it looks as much like its own OOM as can be.
    script = f"{fill_cache(20)}; {HOG} 4 0 & sleep 600"
    async with open_node() as rig:
        container, ended = await start_hog(rig, script, limits=SMALL)
        for pid in pids_of(container.spec):
            if Path(f"/proc/{pid}/comm").read_text() == "hog\n":
                Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        Path("/proc/sysrq-trigger").write_text("f")
        outcome = await ended

    assert (outcome.reason, outcome.exit_status) == (Reason.SIGNALLED, 137)
    assert "own limit was not the cause" in diagnostics(outcome)


async def test_page_cache_kills_nobody():
    script = f"{fill_cache(48)} && cat file file >/dev/null && rm file"
    async with open_node() as rig:
        _, outcome = await rig.run(script, limits=SMALL)
    assert outcome.exit_status == 0, diagnostics(outcome)
    assert outcome.peak_memory_bytes < 10 * MB


async def test_the_peak_is_known_however_short_it_was():
    async with open_node() as rig:
        _, outcome = await rig.run(f"{HOG} 24; true", limits=Limits(memory_bytes=64 * MB))
    assert 23 * MB < outcome.peak_memory_bytes < 30 * MB


async def test_swap_is_used_only_as_far_as_it_is_allowed():
    assert len(Path("/proc/swaps").read_text().splitlines()) > 1
    async with open_node() as rig:
        assert (await rig.run(hog(22), limits=SMALL))[1].exit_status == -104
    async with open_node(settings={settings.SWAP.key: "200"}) as rig:
        assert (await rig.run(hog(22), limits=SMALL))[1].exit_status == 0
        assert (await rig.run(hog(64), limits=SMALL))[1].exit_status == -104


@pytest.mark.parametrize("key", [settings.MEMORY_ENFORCED.key, settings.MEMORY_ENABLED.key])
async def test_in_polling_mode_the_monitor_kills(key):
    async with open_node(settings={key: "false"}) as rig:
        _, outcome = await rig.run(hog(24, 0), limits=SMALL)
    assert (outcome.exit_status, outcome.ended_by) == (-104, "the memory monitor")


@under_the_daemons_account
async def test_in_elastic_mode_containers_burst_until_the_node_is_full(layout):
    async with open_node(layout, ELASTIC) as rig:
        spare, spare_ended = await start_hog(
            rig, hog(30, 0), limits=Limits(memory_bytes=32 * MB, opportunistic=True)
        )
        old, old_ended = await start_hog(rig, hog(24, 0), limits=SMALL)
        large, large_ended = await start_hog(rig, hog(28, 0), limits=SMALL)
        honest, honest_ended = await start_hog(
            rig, hog(4, 36, 18, 0), limits=Limits(memory_bytes=64 * MB)
        )
        assert not any(task.done() for task in (spare_ended, old_ended, large_ended))

        honest.signal(signal.SIGUSR1)
        first = await spare_ended
        await eventually(lambda: steps_taken(honest.spec) == 2)
        assert not large_ended.done()

        honest.signal(signal.SIGUSR1)
        second = await large_ended
        await eventually(lambda: steps_taken(honest.spec) == 3)

        for container in (old, honest):
            container.signal(signal.SIGUSR1)
        survivors = await asyncio.gather(old_ended, honest_ended)

    assert [outcome.exit_status for outcome in survivors] == [0, 0]
    assert (first.container_id, first.exit_status) == (spare.spec.id, -102)
    assert (second.container_id, second.exit_status) == (large.spec.id, -104)
    assert " of 16 MB physical memory used" in diagnostics(second)
    assert "The node's memory was full" in diagnostics(second)


async def test_elastic_mode_ignores_cache_and_is_lifted_by_the_next_daemon():
    async with open_node(settings=ELASTIC) as rig:
        _, outcome = await rig.run(f"{fill_cache(112)} && rm file", limits=SMALL)
        assert outcome.exit_status == 0, diagnostics(outcome)
    async with open_node() as rig:
        _, outcome = await rig.run(hog(112), limits=Limits(memory_bytes=128 * MB))
        assert outcome.exit_status == 0


async def test_elastic_mode_with_hard_limits_leaves_those_to_the_kernel():
    async with open_node(settings={settings.ELASTIC.key: "true"}) as rig:
        _, outcome = await rig.run(hog(64), limits=SMALL)
    assert (outcome.exit_status, outcome.ended_by) == (-104, "the kernel")


@under_the_daemons_account
async def test_limits_change_while_it_runs(layout):
    def held():
        return [
            int(kernel_holds(spec, "memory.limit_in_bytes", "memory.max")),
            int(kernel_holds(spec, "cpu.shares", "cpu.weight")) // (100 if is_v2() else 1024),
            int(kernel_holds(spec, "pids.max", "pids.max")),
        ]

    async with open_node(layout) as rig:
        container, ended = await start_hog(rig, hog(4, 20, 20), limits=Limits(memory_bytes=10 * MB))
        spec = container.spec
        assert held() == [10 * MB, 1, 10000]

        await rig.executor.update(spec, Limits(memory_bytes=60 * MB, vcores=3, pids=7))
        assert held() == [60 * MB, 3, 7]
        container.signal(signal.SIGUSR1)
        await eventually(lambda: steps_taken(spec) == 2)

        with pytest.raises(UnenforceableLimit, match="cannot be limited to 10 MB while it holds"):
            await rig.executor.update(spec, Limits(memory_bytes=10 * MB))
        with pytest.raises(UnenforceableLimit, match="cannot be pinned to processors 999"):
            await rig.executor.update(spec, Limits(memory_bytes=80 * MB, cpus=frozenset({999})))
        assert held() == [60 * MB, 3, 7]

        await rig.executor.update(spec, Limits(memory_bytes=30 * MB))
        container.signal(signal.SIGUSR1)
        outcome = await ended
    assert (outcome.exit_status, outcome.usage.memory_bytes) == (-104, 30 * MB)


async def test_an_opportunistic_container_gets_the_least_of_the_cpu():
    async with open_node() as rig:
        container, ended = await start_hog(
            rig, hog(0, 0), limits=Limits(vcores=2, opportunistic=True)
        )
        try:
            assert kernel_holds(container.spec, "cpu.idle", "cpu.idle") == "1"
        except FileNotFoundError:  # Before Linux 5.15.
            assert kernel_holds(container.spec, "cpu.shares", "cpu.weight") in ("1", "2")
        container.stop(STOP)
        await ended


async def test_a_soft_limit_is_held_or_the_node_says_why_not():
    async def soft_limits():
        async with open_node(settings={settings.SOFT_LIMIT.key: "50"}) as rig:
            specs = [
                rig.spec("true", limits=replace(SMALL, opportunistic=o)) for o in (False, True)
            ]
            for spec in specs:
                await rig.executor.prepare(spec)
            return [int(kernel_holds(s, "memory.soft_limit_in_bytes", "memory.low")) for s in specs]

    if is_v2() or v1_keeps_soft_limits():
        assert await soft_limits() == [8 * MB, 0]
    else:
        with pytest.raises(ExecutorError, match="ignores soft memory limits on cgroup v1"):
            await soft_limits()


def v1_keeps_soft_limits():
    (group := CGROUPS / "memory/probe").mkdir()
    try:
        (group / "memory.soft_limit_in_bytes").write_text(str(MB))
        return int((group / "memory.soft_limit_in_bytes").read_text()) == MB
    finally:
        group.rmdir()
