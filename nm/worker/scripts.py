"""Running an operator's script, with a deadline and a cap on what is kept of its output."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Sequence
from typing import NamedTuple

from executor.errors import SkerryError
from executor.launch.children import start_process

OUTPUT_BYTES = 64 * 1024
# What a pipe holds with pages of 64 KB, so that one read after the exit leaves nothing.
_PIPE_BYTES = 1024 * 1024


class ScriptFailed(SkerryError):
    """It could not be started, or ran out of time."""


class ScriptResult(NamedTuple):
    status: int
    output: str


async def run_script(
    argv: Sequence[str], timeout: float, *, output_bytes: int = OUTPUT_BYTES
) -> ScriptResult:
    """Return when the script has exited, though a child of it may hold its output open."""
    loop = asyncio.get_running_loop()
    output = bytearray()

    def collect() -> None:
        with contextlib.suppress(BlockingIOError):
            output.extend(os.read(reader, _PIPE_BYTES)[: output_bytes - len(output)])

    with contextlib.ExitStack() as undo:
        try:
            reader, writer = os.pipe()
            undo.callback(os.close, reader)
            undo.callback(os.close, writer)
            os.set_blocking(reader, False)
            process = await start_process(
                *argv,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=writer,
                stderr=asyncio.subprocess.DEVNULL,
            )
        except OSError as error:
            raise ScriptFailed(f"cannot run {argv[0]}: {error.strerror}") from error

        loop.add_reader(reader, collect)
        undo.callback(loop.remove_reader, reader)
        try:
            async with asyncio.timeout(timeout):
                status = await process.wait()
        except TimeoutError:
            raise ScriptFailed(f"{argv[0]} timed out after {timeout:g} s") from None
        finally:
            # The whole group, since it is usually a child that hangs. One that is stuck on a
            # mount does not die, so nobody waits for it.
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

        collect()
    return ScriptResult(status, output.decode(errors="replace"))
