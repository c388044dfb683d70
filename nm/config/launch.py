"""The site's rules for every container, on a node and in `skerry run` alike."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from executor.cgroups.settings import MEMORY_ENFORCED
from executor.errors import SettingError
from executor.launch.expansion import is_variable_name
from executor.settings import (
    Setting,
    Site,
    Tolerated,
    boolean,
    decimal,
    integer,
    milliseconds,
    text,
    words,
)

_REFERENCE = r"\$([A-Za-z_][A-Za-z0-9_]*)"


def _names(value: str) -> tuple[str, ...]:
    names = tuple(filter(is_variable_name, words(value)))
    if names != words(value):
        raise Tolerated("write names of variables, with commas between them", ",".join(names))
    return names


def _assignments(value: str) -> dict[str, str]:
    items = [it for it in words(value) if "=" in it and is_variable_name(it.partition("=")[0])]
    if len(items) < len(words(value)):
        raise Tolerated(
            "write NAME=value, with commas between the pairs. A value that holds a comma "
            "needs a key of its own, yarn.nodemanager.admin-env.NAME",
            ",".join(items),
        )
    return dict(item.split("=", 1) for item in items)


WHITELIST = Setting(
    "yarn.nodemanager.env-whitelist",
    _names,
    "JAVA_HOME,HADOOP_COMMON_HOME,HADOOP_HDFS_HOME,HADOOP_CONF_DIR,CLASSPATH_PREPEND_DISTCACHE,"
    "HADOOP_YARN_HOME,HADOOP_HOME,PATH,LANG,TZ",
    "The only variables that containers inherit from the daemon.",
)
ADMIN_ENV = Setting(
    "yarn.nodemanager.admin-env",
    _assignments,
    "MALLOC_ARENA_MAX=$MALLOC_ARENA_MAX",
    "Variables that every container gets, appended after a colon where the job sets them too.",
)
FORCE_PATH = Setting(
    "yarn.nodemanager.force.path", text, "", "Directories put at the front of every job's PATH."
)
HOME = Setting("yarn.nodemanager.user-home-dir", text, "/home/", "Every container's HOME.")
GRACE = Setting(
    "yarn.nodemanager.sleep-delay-before-sigkill.ms",
    milliseconds,
    "250",
    "The time between SIGTERM and SIGKILL.",
)
NICENESS_WITHOUT_CGROUPS = 5
PRIORITY = Setting(
    "yarn.nodemanager.container-executor.os.sched.priority.adjustment",
    lambda value: integer(least=-20, most=19, clamp=True)(value or "0"),
    "0",
    "What is added to a container's niceness. On a node without cgroups, the default "
    f"is {NICENESS_WITHOUT_CGROUPS}.",
)
DEBUG_INFO = Setting(
    "yarn.nodemanager.log-container-debug-info.enabled",
    boolean,
    "true",
    "Whether the launch script and a listing of the work directory are put among the logs. "
    "Under a ResourceManager of Hadoop 2, the default is false.",
)
MONITOR = Setting(
    "yarn.nodemanager.container-monitor.enabled",
    boolean,
    "true",
    "False turns both memory checks off.",
)
PMEM_CHECK = Setting(
    "yarn.nodemanager.pmem-check-enabled",
    boolean,
    "true",
    "Whether a container that holds more memory than its size is killed.",
)
VMEM_CHECK = Setting(
    "yarn.nodemanager.vmem-check-enabled",
    boolean,
    "true",
    "Whether a container is killed for its address space. Left at its default, it only warns.",
)
VMEM_RATIO = Setting(
    "yarn.nodemanager.vmem-pmem-ratio",
    decimal(least=1),
    "2.1",
    "The address space that a container may reserve, as a multiple of its size. "
    "Setting it does not turn the check on.",
)


@dataclass(frozen=True, kw_only=True)
class LaunchPolicy:
    """The settings above, read once."""

    inherited: Mapping[str, str]
    admin: Mapping[str, str]
    referable: Mapping[str, str]
    """The daemon's variables that `admin` refers to."""
    force_path: str
    home: str
    grace_seconds: float
    priority: int
    debug_info: bool
    debug_info_is_set: bool

    pmem_kills: bool
    vmem_ratio: float | None
    vmem_kills: bool

    @classmethod
    def from_site(cls, site: Site) -> "LaunchPolicy":
        monitored = MONITOR.read(site) and not _has_no_interval(site)
        ratio = VMEM_RATIO.read(site)

        # Hadoop's defaults never run this check, and a JVM reserves far more than it touches:
        # killing by default would end every such job on the day that a site switches.
        asked_for = VMEM_CHECK.is_set(site) or not MEMORY_ENFORCED.read(site)

        admin, variables = _admin_variables(site), site.environment
        referred_to = re.findall(_REFERENCE, " ".join(admin.values()))

        return cls(
            inherited={n: variables[n] for n in WHITELIST.read(site) if n in variables},
            admin=admin,
            referable={n: variables[n] for n in referred_to if n in variables},
            force_path=FORCE_PATH.read(site),
            home=HOME.read(site),
            grace_seconds=GRACE.read(site),
            priority=PRIORITY.read(site),
            debug_info=DEBUG_INFO.read(site),
            debug_info_is_set=DEBUG_INFO.is_set(site),
            pmem_kills=PMEM_CHECK.read(site) and monitored,
            vmem_ratio=ratio if VMEM_CHECK.read(site) and monitored else None,
            vmem_kills=asked_for,
        )

    def with_admin_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Add the site's variables to a job's. `$NAME` in them is the job's, else the daemon's."""
        merged = dict(environment)
        for name, template in self.admin.items():
            value = re.sub(
                _REFERENCE, lambda m: merged.get(m[1], self.referable.get(m[1], "")), template
            )
            merged[name] = f"{merged[name]}:{value}" if name in merged else value

        if self.force_path:
            merged["PATH"] = f"{self.force_path}:{merged.get('PATH') or '$PATH'}"
        return merged


def _has_no_interval(site: Site) -> bool:
    """Hadoop's other way to turn the monitor off is an interval of zero or less."""
    key = "yarn.nodemanager.{}-monitor.interval-ms"
    entry = site.lookup(key.format("container")) or site.lookup(key.format("resource"))
    return bool(entry and re.fullmatch("-[0-9]+|0+", entry.value.strip()))


def _admin_variables(site: Site) -> dict[str, str]:
    variables = ADMIN_ENV.read(site)
    prefix = f"{ADMIN_ENV.key}."
    for key in site.keys():  # noqa: SIM118 - a Site is no mapping
        if key.startswith(prefix) and (entry := site.lookup(key)):
            name = key.removeprefix(prefix)
            if not is_variable_name(name):
                raise SettingError(f"{entry.source}: {key} must end in the name of a variable")
            variables[name] = entry.value
    return variables
