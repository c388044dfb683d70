"""What an idle node holds, and by how much that may differ from its baseline."""

import contextlib
import os
import re
from collections import Counter
from dataclasses import dataclass

KB = 1 << 10
MB = 1 << 20

# The allocator keeps some of what the busiest moment took, and SQLite its cache of pages. Together
# they level off at 11 MB.
MEMORY_TOLERANCE = 12 * MB
STORE_TOLERANCE = 16 * KB
# SQLite reuses its write-ahead log from the start once that has 1,000 pages.
JOURNAL_LIMIT = 6 * MB
# A spent token is kept until it expires, so that it cannot start a container again.
BYTES_PER_TOKEN = 600


def _descriptors(pid):
    found = Counter()
    with contextlib.suppress(FileNotFoundError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with contextlib.suppress(FileNotFoundError):
                found[re.sub(r":\[\d+]", "", os.readlink(link))] += 1
    return found


@dataclass(frozen=True)
class Census:
    processes: list[str]
    descriptors: Counter[str]
    paths: set[str]
    records: dict[str, int]
    tokens: int
    store_bytes: int
    journal_bytes: int
    resident_bytes: int

    @classmethod
    def of(cls, node):
        daemon = node.daemon()
        # The master keys before the present ones are kept once there are any.
        counting = "SELECT kind, count(*) FROM records WHERE key != 'previous' GROUP BY kind"
        records = dict(node.query(counting))
        [(store_bytes,)] = node.query(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        return cls(
            processes=sorted(process.name() for process in node.server.processes()),
            descriptors=_descriptors(daemon.pid),
            paths={
                os.path.relpath(os.path.join(parent, name), node.directory)
                for top in (node.local_dir, node.log_dir)
                for parent, directories, files in os.walk(top)
                for name in directories + files
                if "skerry-history" not in (name, os.path.basename(parent))  # It has its own bound.
            },
            tokens=records.pop("spent-token", 0),
            records=records,
            store_bytes=store_bytes,
            journal_bytes=os.path.getsize(f"{node.store}-wal"),
            resident_bytes=daemon.memory_info().rss,
        )

    def excess_over(self, baseline):
        store_limit = baseline.store_bytes + STORE_TOLERANCE + self.tokens * BYTES_PER_TOKEN
        if self.processes != baseline.processes:
            yield f"processes: {self.processes}, and not {baseline.processes}"
        if self.descriptors.total() > baseline.descriptors.total():
            yield f"further descriptors: {sorted(self.descriptors - baseline.descriptors)}"
        if self.paths != baseline.paths:
            yield f"paths that came or went: {sorted(self.paths ^ baseline.paths)}"
        if self.records != baseline.records:
            yield f"records: {self.records}, and not {baseline.records}"
        if self.store_bytes > store_limit:
            yield f"the store has {self.store_bytes} bytes, above {store_limit}"
        if self.journal_bytes > JOURNAL_LIMIT:
            yield f"the store's journal has {self.journal_bytes} bytes, above {JOURNAL_LIMIT}"
        if self.resident_bytes > baseline.resident_bytes + MEMORY_TOLERANCE:
            yield f"memory grew from {baseline.resident_bytes} to {self.resident_bytes} bytes"

    def __str__(self):
        return (
            f"{len(self.processes)} processes, {self.descriptors.total()} descriptors, "
            f"{len(self.paths)} paths, {sum(self.records.values())} records and "
            f"{self.tokens} spent tokens in {self.store_bytes // KB} KiB, "
            f"{self.resident_bytes / MB:.1f} MiB resident"
        )
