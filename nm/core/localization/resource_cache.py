"""Which resources the node has or is fetching, where, how big, and for whom. It does no I/O."""

import asyncio
import itertools
import math
import posixpath
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from executor.errors import LocalizationError
from executor.layout import Layout
from nm.core.localization.resource_states import ResourceState
from nm.core.store.interface import Store
from nm.model import ApplicationId, LocalResource, Visibility

_FIRST_NUMBER = 10
# Storing each use of each file would cost a job with short tasks more than their launches.
_USE_PRECISION = 60
_COPY = "cached"
_FILES = "cached-files"
_NUMBERS = "cache-number"


class Key(NamedTuple):
    """Requests with equal keys share one copy."""

    resource: LocalResource
    user: str | None
    """None in the public cache."""
    application: ApplicationId | None
    """Set only in an application's cache."""

    @classmethod
    def of(cls, resource: LocalResource, user: str, application: ApplicationId) -> "Key":
        return cls(
            resource,
            None if resource.visibility is Visibility.PUBLIC else user,
            application if resource.visibility is Visibility.APPLICATION else None,
        )


@dataclass(eq=False)
class CachedResource:
    key: Key
    path: Path
    """`filecache/<number>/<name>`"""
    state: ResourceState = ResourceState.DOWNLOADING
    size: int = 0
    uses: int = 0
    last_used: float = field(default_factory=time.time)
    stored_use: float = 0
    """When the store last heard of a release."""
    files: int = 0
    """How many a directory came with. Zero for a file, or if that is not known."""
    counted_at: float = -math.inf
    """When they were last found to be all there, on the monotonic clock."""
    counting: asyncio.Task[bool] | None = None
    """The latest count, which says whether files are missing."""

    @property
    def directory(self) -> Path:
        return self.path.parent

    @property
    def staging(self) -> Path:
        return self.directory.with_name(f"{self.directory.name}_tmp")


class ResourceCache:
    def __init__(self, usable: Callable[[], Layout], store: Store) -> None:
        self._usable = usable
        self._store = store
        self._resources: dict[Key, CachedResource] = {}
        # Never reused, so that a new download cannot meet the clean-up of an old one.
        self._numbers = itertools.count(store.take(_NUMBERS, int).get("next", _FIRST_NUMBER))

    def recover(self) -> list[CachedResource]:
        """Recover an earlier daemon's copies, and return the downloads that it left unfinished."""
        unfinished = []
        stored = self._store.take(_COPY, tuple[Key, Path, int | None, float])
        files = self._store.take(_FILES, int)
        for key, path, size, last_used in stored.values():
            cached = CachedResource(key, path, ResourceState.LOCALIZED, size or 0, 0, last_used)
            if size is None:
                unfinished.append(cached)
                self._store.delete(_COPY, path)
            else:
                cached.files = files.pop(str(path), 0)
                self._resources[key] = cached
        for name in files:
            self._store.delete(_FILES, name)
        return unfinished

    def find(self, key: Key) -> CachedResource | None:
        return self._resources.get(key)

    def request(self, key: Key) -> CachedResource:
        cached = self._resources.get(key)
        if cached is None:
            cached = self._resources[key] = CachedResource(key, self._new_path(key))
            self._save(cached)
        cached.uses += 1
        return cached

    def release(self, cached: CachedResource) -> None:
        cached.uses -= 1
        cached.last_used = time.time()
        due = cached.last_used - cached.stored_use >= _USE_PRECISION
        if cached.state is ResourceState.DOWNLOADING and not cached.uses:
            self.fail(cached)
        elif due and not cached.uses and self.find(cached.key) is cached:
            cached.stored_use = cached.last_used
            self._save(cached)

    def complete(self, cached: CachedResource, size: int, files: int = 0) -> None:
        assert cached.state is ResourceState.DOWNLOADING
        cached.state, cached.size, cached.files = ResourceState.LOCALIZED, size, files
        if files:
            self._store.put(_FILES, cached.path, files)
        self._save(cached)

    def fail(self, cached: CachedResource) -> None:
        assert cached.state is ResourceState.DOWNLOADING
        cached.state = ResourceState.FAILED
        self.forget(cached)

    def forget(self, cached: CachedResource) -> None:
        if self._resources.get(cached.key) is cached:
            del self._resources[cached.key]
            self._store.delete(_COPY, cached.path)
            if cached.files:
                self._store.delete(_FILES, cached.path)

    def forget_application(self, application: ApplicationId) -> None:
        for key in [key for key in self._resources if key.application == application]:
            self.forget(self._resources[key])

    def forget_beneath(self, root: Path) -> list[CachedResource]:
        copies = [
            cached
            for cached in self._resources.values()
            if cached.state is ResourceState.LOCALIZED and cached.path.is_relative_to(root)
        ]
        for cached in copies:
            self.forget(cached)
        return copies

    def shared_bytes(self) -> int:
        """The size of the public and private caches. Application caches do not count."""
        return sum(c.size for c in self._resources.values() if c.key.application is None)

    def evict(self, size: int, beneath: Path = Path("/")) -> list[CachedResource]:
        """Evict unused copies, the least recently used first, until `size` bytes are freed."""
        unused = [
            cached
            for cached in self._resources.values()
            if not cached.uses and cached.key.application is None
        ]
        evicted = []
        for cached in sorted(unused, key=lambda cached: cached.last_used):
            if size > 0 and cached.path.is_relative_to(beneath):
                self.forget(cached)
                evicted.append(cached)
                size -= cached.size
        return evicted

    def _save(self, cached: CachedResource) -> None:
        size = cached.size if cached.state is ResourceState.LOCALIZED else None
        self._store.put(_COPY, cached.path, (cached.key, cached.path, size, cached.last_used))

    def _new_path(self, key: Key) -> Path:
        layout = self._usable()
        if key.user is None:
            caches = layout.public_caches()
        elif key.application is None:
            caches = layout.private_caches(key.user)
        else:
            caches = layout.application_caches(key.user, str(key.application))

        name = posixpath.basename(source_path(key.resource))
        number = next(self._numbers)
        self._store.put(_NUMBERS, "next", number + 1)
        return caches[number % len(caches)] / str(number) / name


def source_path(resource: LocalResource) -> str:
    """The path without `.`, `..` and doubled slashes, which Hadoop removes before it looks."""
    path = posixpath.normpath("/" + resource.path.lstrip("/"))
    if not resource.path.startswith("/") or path == "/" or "\0" in path:
        raise LocalizationError(
            f"Cannot localize {resource.url[:500]!r}: give the absolute path of a file or directory"
        )
    return path
