"""Downloads under a passing shortage, and caches in which a cleaner has been at work."""

import asyncio
import errno
import os
import resource
import threading

import pytest

from executor.errors import LocalizationError
from executor.launch.removal import remove_tree
from nm.core.localization import copies, downloads
from nm.worker.scripts import run_script
from tests.local.nm.aggregation.rig import open_node
from tests.local.nm.core.localization.support import (
    Node,
    entry,
    files_in,
    local,
    symlink,
    write_tar,
)
from tests.support import eventually


@pytest.fixture
def source(sources):
    (sources / "a").write_text("content")
    return sources / "a"


async def test_a_download_waits_for_descriptors(tmp_path, source, caplog):
    node, limits = Node(tmp_path), resource.getrlimit(resource.RLIMIT_NOFILE)
    download = node.start(local(source))
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        await asyncio.wait([download], timeout=0.5)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (await download).links["0"].read_text() == "content"
    assert "waits for a shortage to pass" in caplog.text
    await node.localizer.close()


async def test_a_download_waits_for_threads_and_so_does_a_look_at_the_cache(
    tmp_path, source, monkeypatch
):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    node = Node(tmp_path)
    for _ in "fetched", "cached":
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            download = node.start(local(source))
            await asyncio.wait([download], timeout=0.5)
        assert (await download).links["0"].read_text() == "content"
    assert len(node.contents()) == 1
    await node.localizer.close()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.ENOMEM, errno.EAGAIN, errno.ENFILE])
async def test_a_fetcher_that_meets_a_shortage_is_replaced(tmp_path, source, monkeypatch, code):
    node = Node(tmp_path)
    short = ["/bin/sh", "-c", f"echo '{os.strerror(code)}' >&2; exit 1"]
    node.executor.wrap = lambda argv: short if len(node.executor.fetchers) < 2 else argv
    assert (await node.path_of(local(source))).read_text() == "content"

    monkeypatch.setattr(downloads, "_SHORTAGE_SECONDS", 0.1)
    node.executor.wrap = lambda argv: short
    with pytest.raises(LocalizationError, match=os.strerror(code)):
        await node.start(local(source), user="bob", container=node.container(2))
    await node.localizer.close()


@pytest.mark.parametrize("visibility", ["PUBLIC", "PRIVATE"])
async def test_an_archive_that_has_lost_a_file_is_fetched_again(
    tmp_path, sources, monkeypatch, visibility
):
    monkeypatch.setattr(copies, "_SECONDS_A_FILE", 0)
    entries = entry("lib/__init__.py"), entry("lib/b", b"b"), symlink("link", "nowhere")
    archive = local(write_tar(sources / "a.tgz", *entries), "ARCHIVE", visibility)
    node = Node(tmp_path)
    user = node.container()
    first = await node.path_of(archive, container=user)
    (first / "lib" / "added.pyc").write_text("by a job")
    assert await node.path_of(archive, container=user) == first

    (first / "lib" / "__init__.py").unlink()
    assert not await node.localizer.intact(user, "alice", {archive: first})
    second = await node.path_of(archive)
    assert files_in(second) == {"lib/__init__.py": b"", "lib/b": b"b"}
    assert first.exists()
    node.localizer.release(user)
    await eventually(lambda: not first.parent.exists())
    await node.localizer.close()


async def test_a_burst_counts_an_archive_once_though_its_first_container_is_stopped(
    tmp_path, sources, monkeypatch
):
    counts, go = [], asyncio.Event()

    async def counted(*arguments, **options):
        counts.append(arguments)
        await go.wait()
        return await run_script(*arguments, **options)

    monkeypatch.setattr(copies, "run_script", counted)
    archive = local(write_tar(sources / "a.tgz", entry("a"), entry("b")), "ARCHIVE")
    node = Node(tmp_path)
    first = await node.path_of(archive)
    (first / "a").unlink()

    stopped = asyncio.create_task(node.path_of(archive))
    await eventually(lambda: counts)
    burst = asyncio.gather(*(node.path_of(archive) for _ in range(20)))
    await asyncio.sleep(0.3)
    stopped.cancel()
    assert len(counts) == 1
    go.set()
    [second] = set(await burst)
    assert files_in(second) == {"a": b"", "b": b""}
    await node.localizer.close()


async def test_a_count_is_not_bound_by_the_size_of_a_pipe():
    dots = await run_script(["head", "-c", "300000", "/dev/zero"], 60, output_bytes=200_000)
    assert (dots.status, len(dots.output)) == (0, 200_000)


async def test_a_public_cache_that_is_gone_is_made_again(tmp_path, source):
    node = Node(tmp_path)
    await node.path_of(local(source, visibility="PUBLIC"))
    remove_tree(tmp_path / "filecache")
    assert (await node.path_of(local(source, visibility="PUBLIC"))).read_text() == "content"
    await node.localizer.close()


async def test_a_relaunch_does_not_link_a_copy_that_is_gone(executor, tmp_path, source):
    async with open_node(executor, tmp_path, {"yarn.log-aggregation-enable": "false"}) as rig:
        command = r"cat \"$PWD/a\" >> out; sleep 600"
        container = rig.start(command, context={"resources": {"a": local(source)}})

        def read():
            return "".join(path.read_text() for path in rig.local("out"))

        await eventually(lambda: read() == "content")
        [copy] = (it for root in rig.layout.local_dirs for it in root.glob("**/filecache/*/a"))
        copy.unlink()
        rig.node.live(container).reinitialize(None, commit=True)
        await eventually(lambda: read() == "content" * 2)
        rig.node.stop(container)
        await eventually(lambda: not rig.node.containers.live)
