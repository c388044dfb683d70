"""The strict sandbox of an executor without root. native/sandbox.c enforces these rules."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from executor.errors import ExecutorError, UnenforceableLimit
from executor.launch.sandbox.settings import HIDDEN_PATHS
from executor.launch.sandbox.view import in_use_by, of_tenants, real
from executor.launch.script import SHELL
from executor.launch.supervisor import NODE_FAULT
from executor.layout import Layout
from executor.paths import LIBEXEC
from executor.policy.file import SHARED_PATHS
from executor.settings import Site, words
from executor.spec import PRIVATE_TMP_DIRS, ContainerSpec

SANDBOX = LIBEXEC / "skerry-sandbox"

_SECRET_KEY = re.compile(r"(keytab([.-]file)?|secret\.file|keystore\.location|skerry\.tls\.key)$")
_STORE_KEYS = ("yarn.nodemanager.recovery.dir", "skerry.history.dir")
_IN_HOME = (".ssh", "hadoop.keytab", "hadoop-http-auth-signature-secret")


class Landlock:
    def __init__(self, site: Site, layout: Layout) -> None:
        # Hiding has a price, so a secret that this account cannot reach is left alone.
        secrets = [path for path in map(real, _secrets(site)) if _is_in_reach(path)]
        stores = [real(it) for key in _STORE_KEYS if (it := _value(site, key)).startswith("/")]
        chosen = map(real, HIDDEN_PATHS.read(site))
        self._hidden = sorted({*secrets, *stores, *chosen, *of_tenants(layout, whole=True)})
        self._temporary = list(map(real, PRIVATE_TMP_DIRS))
        self._shared = list(map(real, SHARED_PATHS.read(site)))
        self._real = {top: real(top) for top in (*layout.local_dirs, *layout.log_dirs)}

    def check(self) -> None:
        """Raise unless this kernel can enforce it. This blocks."""
        try:
            trial = subprocess.run(
                [SANDBOX, SHELL, "--norc", "-c", ":"],
                env={},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise ExecutorError(
                f"cannot run {SANDBOX}: {error.strerror}. Install skerry again"
            ) from None
        if trial.returncode:
            cause = trial.stderr.strip().removeprefix(NODE_FAULT)
            raise ExecutorError(cause or f"{SANDBOX} ended with status {trial.returncode}")

    def around_container(
        self, spec: ContainerSpec, working: Layout, argv: Sequence[str]
    ) -> list[str]:
        layout, hidden = self._resolved(spec.layout), [*self._hidden, *self._temporary]
        writable = [
            *layout.application_dirs(spec.user, spec.application_id),
            *layout.application_log_dirs(spec.application_id),
            real("/dev/shm"),  # POSIX semaphores have no other place.
        ]
        writable += [real(spec.start_dir)] if spec.start_dir else []
        for top in (*writable, *self._shared):
            if within := [path for path in hidden if path.is_relative_to(top)]:
                raise UnenforceableLimit(
                    f"the strict sandbox cannot hide {within[0]} from a command that may write "
                    f"{top}. Use another directory, or add --private if that is the current one"
                )

        # What the node gives its jobs, such as HADOOP_CONF_DIR, may lie in the host's /tmp.
        temporary = tuple(f"{top}/" for top in (*PRIVATE_TMP_DIRS, *self._temporary))
        named = [real(it) for it in spec.inherited_environment.values() if it.startswith(temporary)]
        readable = [
            *dict.fromkeys(in_use_by(spec, layout) + in_use_by(spec, self._resolved(working))),
            *(path for path in named if not any(map(path.is_relative_to, self._hidden))),
        ]
        return _command(hidden, readable, [*writable, *self._shared], argv)

    def around_fetcher(self, layout: Layout, user: str | None, argv: Sequence[str]) -> list[str]:
        """It can read the host's /tmp, where a job's files may have been staged."""
        layout = self._resolved(layout)
        writable = layout.public_caches() if user is None else layout.user_dirs(user)
        return _command(self._hidden, layout.public_caches(), writable, argv)

    def _resolved(self, layout: Layout) -> Layout:
        return Layout(
            tuple(self._real.get(top, top) for top in layout.local_dirs),
            tuple(self._real.get(top, top) for top in layout.log_dirs),
        )


def _command(
    hidden: Iterable[Path], readable: Iterable[Path], writable: Iterable[Path], argv: Sequence[str]
) -> list[str]:
    rules = {"hide": hidden, "read": readable, "write": writable}
    return [str(SANDBOX), *(f"{key}={path}" for key in rules for path in rules[key]), *argv]


def _secrets(site: Site) -> Iterator[Path]:
    """The files with keys that the site names, and those that Hadoop and Kerberos assume."""
    yield from (Path("/etc/krb5.keytab"), Path(f"/tmp/krb5cc_{os.getuid()}"))
    yield from (Path(os.path.expanduser("~"), name) for name in _IN_HOME)
    server_file = site.value("hadoop.ssl.server.conf") or "ssl-server.xml"
    if site.directory:
        yield from (site.directory / name for name in {server_file, "ssl-server.xml"})

    site = site.with_file(server_file)
    keys = list(filter(_SECRET_KEY.search, site.keys()))
    if not site.value("skerry.tls.key"):
        keys.append("skerry.tls.certificate")  # That file then holds the key too.
    for key in keys:
        if (path := Path(_value(site, key))).name:
            # Other services' keytabs usually lie beside the node's.
            yield path.parent if "keytab" in path.parent.name else path
    for url in words(_value(site, "hadoop.security.credential.provider.path")):
        if found := re.fullmatch(r"\w+://file(/.*)", url):
            yield Path(found[1])


def _value(site: Site, key: str) -> str:
    entry = site.lookup(key)
    return entry.value.strip() if entry else site.expand(f"${{{key}}}")


def _is_in_reach(path: Path) -> bool:
    """Its owner can change its mode, and Landlock does not prevent that."""
    try:
        return path.stat().st_uid == os.getuid() or os.access(path, os.R_OK)
    except OSError:
        return False
