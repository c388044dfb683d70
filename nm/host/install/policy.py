"""The text of the helper's policy: our template, with a site's own settings and directories."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from executor.errors import SkerryError
from executor.layout import Layout
from executor.paths import open_to_others
from executor.policy import docker, gpu
from executor.policy import file as keys
from executor.policy.file import SHARED_PATHS, PolicyFile
from executor.policy.network import NetworkPolicy
from executor.settings import Entry, Site, words
from nm.host.paths import template

GROUP_KEY = keys.GROUP.key
_USER_KEYS = (keys.BANNED.key, keys.MIN_USER_ID.key, keys.SYSTEM_USERS.key, keys.SETUID_USERS.key)
KEPT_KEYS = (*_USER_KEYS, keys.CGROUP_ROOTS.key, SHARED_PATHS.key)
"""What is copied from an earlier file. Root is shown all of them."""

_ROOT_KEYS = (keys.LOCAL_DIRS.key, keys.LOG_DIRS.key, keys.CGROUP_ROOTS.key)
_KEYS = (GROUP_KEY, *_USER_KEYS, *_ROOT_KEYS, SHARED_PATHS.key)
_MAX_NAMES = 256
_SECTION = re.compile(r"^[ \t]*\[", re.MULTILINE)


def read(path: Path) -> str:
    """Empty if there is no such file. What the helper would refuse later is refused here."""
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise SkerryError(f"cannot read {path}: {error.strerror}. Run this as root") from None
    _check(PolicyFile.parse(text, path))
    return text


def only_root_can_change(path: Path) -> bool:
    """Whether it exists, and only root can write it and the directories above it."""
    return path.exists() and not open_to_others(path, sticky_protects=False)


def settings(text: str) -> dict[str, str]:
    """What is set above the first section."""
    return {key: entry.value for key, entry in _entries(PolicyFile.parse(text).section()).items()}


def section_lines(text: str) -> list[str]:
    """What the sections grant, for root to read before it takes effect."""
    lines = (line.partition("#")[0].strip() for line in _split(text)[1].splitlines())
    return [line if line.isprintable() else repr(line) for line in lines if line]


def render(previous: str, *, group: str, layout: Layout) -> str:
    """`previous` is Hadoop's file or our last one. Its `KEPT_KEYS` and its sections are kept."""
    values = {key: value for key, value in settings(previous).items() if key in KEPT_KEYS}
    values |= {GROUP_KEY: group, **_roots(layout)}

    text = re.sub(
        r"^([\w.-]+)=(.*)$",
        lambda line: f"{line[1]}={values.get(line[1], line[2])}",
        template("container-executor.cfg").read_text("utf-8"),
        flags=re.MULTILINE,
    )
    sections = _split(previous)[1]
    return f"{text}\n{sections}" if sections else text


def _check(policy: PolicyFile) -> None:
    for name, section in policy.sections.items():
        for key, entry in _entries(section).items():
            if key not in _KEYS:
                _check_spelling(key, entry, _KEYS)
            elif name:
                raise SkerryError(f"{entry.source} sets {key} inside a [section]. Move it above")

    checks = {"min.user.id": _user_id, **dict.fromkeys((*_ROOT_KEYS, SHARED_PATHS.key), _absolute)}
    for key, entry in _entries(policy.section()).items():
        try:
            if key in _KEYS:
                checks.get(key, _names)(entry.value)
        except ValueError as cure:
            raise SkerryError(f"{entry.source}: {key} is {entry.value[:200]!r}: {cure}") from None

    _check_docker(policy.section("docker"))
    NetworkPolicy.of(policy)
    if gpu.is_enabled(policy):
        gpu.GpuPolicy.of(policy)


def _check_docker(section: Site) -> None:
    if not docker.ENABLED.read(section):
        return
    known = {it.key: it for it in docker.SETTINGS}
    for key, entry in _entries(section).items():
        if key in known:
            known[key].read(section)
        else:
            _check_spelling(key, entry, known)


def _entries(section: Site) -> dict[str, Entry]:
    return {key.lower(): entry for key, entry in section.written().items()}


def _check_spelling(key: str, entry: Entry, known: Iterable[str]) -> None:
    """Hadoop and its vendors have keys of their own, so only one that is nearly ours is a fault."""
    if key.startswith(";"):
        return
    for name in difflib.get_close_matches(key, known, cutoff=0.7):
        edits = difflib.SequenceMatcher(a=key, b=name).get_opcodes()
        if sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal") <= 3:
            raise SkerryError(f"{entry.source} has the unknown key {key!r}. Write {name}")
    if key.startswith("skerry."):
        raise SkerryError(f"{entry.source} has the unknown key {key!r}. Check its spelling")


def _user_id(value: str) -> None:
    if not re.fullmatch(r"[0-9]{1,10}", value) or int(value) >= 2**32:
        raise ValueError("write a whole number, such as 1000")


def _names(value: str) -> None:
    odd = re.search(r"""[^\S \t]|["';/\[\]\0-\x08\x0e-\x1f\u2000-\u203f\ufffd]""", value)
    if odd or any(re.search(r"^-|\s", name) for name in words(value)):
        raise ValueError("write plain names with commas between them, and save the file as UTF-8")
    if len(words(value)) > _MAX_NAMES:
        raise ValueError(f"list at most {_MAX_NAMES} names")


def _absolute(value: str) -> None:
    if not value.lstrip(", ").startswith("/"):
        raise ValueError("write absolute paths, with commas between them")


def _split(text: str) -> tuple[str, str]:
    start = match.start() if (match := _SECTION.search(text)) else len(text)
    return text[:start], text[start:]


def _roots(layout: Layout) -> Mapping[str, str]:
    return {
        keys.LOCAL_DIRS.key: _paths(layout.local_dirs),
        keys.LOG_DIRS.key: _paths(layout.log_dirs),
    }


def _paths(paths: Iterable[Path]) -> str:
    real = [str(path.resolve()) for path in paths]
    for path in real:
        if re.search(r"[#,]", path) or not path.isprintable():
            raise SkerryError(f"the policy cannot name {path!r}. Use a path without # and commas")
    return ",".join(real)
