"""The arithmetic of OOM scores and of protection. tests/guest has the kernel's verdict on both."""

import random
from pathlib import Path
from types import SimpleNamespace

from executor.cgroups import protection, settings
from executor.cgroups.cap import with_slack
from executor.cgroups.policy import Capacity, CgroupPolicy
from executor.cgroups.scores import OomScore, oom_score
from executor.settings import Site
from executor.spec import Limits
from executor.units import GB, MB
from executor.usage import procfs


def allowance(values=None, **limits):
    policy = CgroupPolicy(Site(values), Capacity(8 * GB, 8), lambda _: 8)
    return policy.allowance(Limits(**limits), {"memory"})


def test_the_kernel_takes_a_borrower_then_one_beyond_its_size_and_last_an_owner():
    def badness(held, *, measured, **limits):
        """As in the kernel's mm/oom_kill.c."""
        return held + oom_score(allowance(**limits), measured, cap) * cap // 1000

    chance = random.Random(1)
    for _ in range(500):
        node = chance.randint(GB, 1000 * GB)
        cap = with_slack(node)
        size, other = (chance.randint(MB, node * 8 // 10) for _ in range(2))
        excess = node // 500  # Two points, since a score is a whole number.

        owner = badness(size, measured=size, memory_bytes=size, burst_bytes=chance.choice([0, GB]))
        unseen = badness(other + excess, measured=0, memory_bytes=other, burst_bytes=node)
        seen = badness(1, measured=other + 1, memory_bytes=other, burst_bytes=node)
        borrower = badness(1, measured=1, memory_bytes=other, borrower=True)
        assert min(borrower, seen) > unseen > owner


def test_without_a_cap_an_owner_has_no_score():
    assert oom_score(allowance(memory_bytes=GB, burst_bytes=GB), 2 * GB, None) == 0


def test_a_borrower_yields_whatever_the_site_says_of_other_containers():
    lenient = {settings.GROUP_KILL.key: "false", settings.CPU_ENABLED.key: "false"}
    borrower = allowance(lenient, memory_bytes=GB, borrower=True)
    assert (borrower.vcores, borrower.memory.soft_bytes, borrower.memory.group_kill) == (0, 0, True)


def test_a_burst_raises_the_limit_and_not_the_protection():
    memory = allowance(memory_bytes=1000 * MB, burst_bytes=500 * MB).memory
    assert (memory.hard_bytes, memory.soft_bytes) == (1500 * MB, 900 * MB)


def test_no_more_is_protected_than_the_host_can_keep(tmp_path, monkeypatch):
    monkeypatch.setattr(protection, "host_memory_bytes", lambda: 1000 * MB)
    monkeypatch.setattr(protection.files, "write", lambda path, n: path.write_text(str(n)))
    assert [protection.of_node(size * MB, 0.9) // MB for size in (500, 8192)] == [450, 800]

    for name, size in ("bob", 300), ("alice", 600), ("carol", 500):
        (tmp_path / name).mkdir()
        protection.protect(tmp_path / name, size * MB)
        protection.admit(tmp_path / name)
    held = {it.parent: int(it.read_text()) // MB for it in tmp_path.rglob("memory.low")}
    assert [held[tmp_path / name] for name in ("bob", "alice", "carol", ".")] == [300, 0, 500, 800]


def test_a_score_that_hidepid_hides_is_written_at_a_recheck_and_not_at_each_sample(monkeypatch):
    hidden = SimpleNamespace(hidden=True, directory="/nowhere")
    monkeypatch.setattr(procfs, "read_stat", lambda pid: hidden)
    group, written = SimpleNamespace(processes=lambda: [7], directories=[Path("job")]), []
    score = OomScore(group, lambda *given: written.append(given), capped=False)
    for recheck in True, False, False:
        score.set(0, recheck=recheck)
    assert written == [(Path("job"), [hidden], 0)]
