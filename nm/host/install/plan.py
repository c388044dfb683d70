"""The steps of an installation, in their order."""

import contextlib
import os
import re
import shlex
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from executor.cgroups import settings as cgroups
from executor.cgroups.subtree import UNIT as CONTAINERS_UNIT
from executor.errors import SkerryError
from executor.launch.helper import PACKAGED
from executor.layout import Layout
from executor.paths import HELPER, POLICY
from executor.settings import Site
from nm.config.launch import WHITELIST
from nm.config.node import LOCAL_DIRS, LOG_DIRS
from nm.config.site import load_site
from nm.host import environment, restarts
from nm.host.accounts import find_group, find_user, group_name
from nm.host.install import group as daemon_group
from nm.host.install import memory, policy
from nm.host.install.files import Directory, File, Permissions, Program
from nm.host.install.group import GroupChange, JobFiles
from nm.host.install.leftovers import DaemonFiles
from nm.host.install.service import Networks, RootService, Socket
from nm.host.install.steps import Step
from nm.host.install.units import Cgroups, Reload, Service, command_line, quoted, unit_file
from nm.host.install.users import Account, Group, Membership
from nm.host.paths import DAEMON_UNIT, ENVIRONMENT, ROOT_SOCKET_UNIT, ROOT_UNIT, UNITS
from nm.host.record import Choices, InstallRecord
from nm.security.kerberos.identity import KEYTAB

UNDO_ORDER = (
    *(Service, Networks, Cgroups, Program, File, Reload),
    *(DaemonFiles, JobFiles, Permissions, Directory, Membership, Account, Group),
)

_NAME = re.compile(r"[A-Za-z_][\w.-]{0,31}", re.ASCII)
_PLACEMENT = (cgroups.HIERARCHY, cgroups.MOUNT, cgroups.MOUNT_PATH, cgroups.V2_MOUNT_PATH)


class Plan:
    def __init__(self, conf_dir: Path, account: str, record: InstallRecord) -> None:
        """This process switches to the daemon's environment, to read the site as it will."""
        if (text := environment.read(ENVIRONMENT)) is None:
            whitelist = WHITELIST.read(load_site(conf_dir, {}, os.environ))
            variables = environment.gather(whitelist, os.environ)
            self._environment = environment.render(variables)
        else:
            variables = environment.parse(text)
            self._environment = ENVIRONMENT.read_bytes()
        properties = environment.adopt(variables, account=account, conf_dir=conf_dir)
        self.site = environment.site_to_install(conf_dir, properties, account)

        self._layout = Layout(LOCAL_DIRS.read(self.site), LOG_DIRS.read(self.site))
        self._installed_policy = policy.read(POLICY)
        # Later changes count only where the daemon's account could not have made them.
        sites = conf_dir / POLICY.name
        follows_site = not self._installed_policy or policy.only_root_can_change(sites)
        self._sites_policy = policy.read(sites) if follows_site else ""

        self._sites_group = self._find_sites_group(account)
        user = find_user(account)
        self._primary_group = group_name(user.pw_gid) if user else self._sites_group
        self.choices = Choices(str(conf_dir), account, self._daemons_group(account, record))
        for name in account, self.choices.group:
            if not _NAME.fullmatch(name):
                raise SkerryError(f"{name!r} is no name for an account or a group. Use a plain one")

    def steps(self) -> list[Step]:
        _, account, group = self.choices
        groups = [group] if find_user(account) else [group, self._primary_group]
        drop_ins = list(memory.drop_ins(self.site))
        programs, starts = _programs(self.choices, command_line(_placement(self.site)), drop_ins)
        roots = HELPER.parent, POLICY.parent, UNITS, *(file.path.parent for file in drop_ins)
        return [
            *map(Group, dict.fromkeys(groups)),
            Account(account, self._primary_group),
            *self._group_steps(),
            *_with_parents([*map(Directory, roots), *self._data()]),
            self._policy(),
            File(ENVIRONMENT, self._environment, group=group, mode=0o640),
            *programs,
            Networks(),
            Cgroups(cgroups.HIERARCHY.read(self.site)),
            *starts,
        ]

    def warnings(self) -> Iterator[str]:
        """What is left to root, because install does not change the site's files or an edit."""
        _, account, group = self.choices
        if others := daemon_group.other_members(group, account):
            yield (
                f"no job can run as {', '.join(others)}: the daemon's group, {group}, can read "
                f"every job's files. {policy.GROUP_KEY} in {POLICY} can name another"
            )
        keytab = KEYTAB.read(self.site)
        if (readers := _sharing_group(keytab, stat.S_IRGRP)) not in (None, group):
            name = shlex.quote(str(keytab))
            yield (
                f"accounts in {readers} can read the node's keytab, and so can their jobs, as "
                f"under Hadoop. To prevent it, run: chown {account} {name} && chmod 400 {name}"
            )
        conf = Path(self.choices.conf_dir)
        parents = {above for directory in self._data() for above in directory.path.parents}
        for path in sorted({conf, *conf.glob("*.xml"), *parents}):
            if (writers := _sharing_group(path, stat.S_IWGRP)) not in (None, group):
                yield (
                    f"accounts in {writers} can change {path}, and so can their jobs, as under "
                    f"Hadoop. To prevent it, run: chmod g-w {shlex.quote(str(path))}"
                )
        if advice := restarts.advice(self.site):
            yield advice

    def _find_sites_group(self, account: str) -> str:
        """The group by which Hadoop's node reads jobs' files."""
        in_site, user = self.site.value(policy.GROUP_KEY), find_user(account)
        named = policy.settings(self._sites_policy).get(policy.GROUP_KEY)
        if (named := named or in_site) and find_group(named):
            return named
        return group_name(user.pw_gid) if user else account

    def _daemons_group(self, account: str, record: InstallRecord) -> str:
        installed = policy.settings(self._installed_policy).get(policy.GROUP_KEY)
        # The helper obeys its policy, and an edited policy is not rewritten.
        if installed and File(POLICY, b"").is_edited(record):
            return installed
        return daemon_group.choose(account, primary=self._primary_group, installed=installed)

    def _group_steps(self) -> Iterator[Step]:
        _, account, group = self.choices
        roots = [path.resolve() for path in (*self._layout.local_dirs, *self._layout.log_dirs)]
        if (former := daemon_group.helpers_group()) and former != group:
            yield Membership(account, former)
            yield GroupChange(account, former, group, roots)
        if group != self._primary_group:
            yield Membership(account, group)
        if group == daemon_group.SEPARATE_GROUP != self._sites_group:
            yield from (JobFiles(root, self._sites_group) for root in roots)

    def _data(self) -> Iterator[Directory]:
        owner = self.choices.account, self._primary_group
        for path in (*self._layout.local_dirs, *self._layout.log_dirs):
            yield Directory(path.resolve(), *owner)
        if recovery_dir := restarts.directory(self.site):
            yield Directory(recovery_dir.resolve(), *owner, 0o700)

    def _policy(self) -> File:
        previous = self._sites_policy or self._installed_policy
        text = policy.render(previous, group=self.choices.group, layout=self._layout)
        rules = policy.settings(text)
        granted = [f"{key}={rules[key]}" for key in policy.KEPT_KEYS if key in rules]
        summary = "; ".join([*granted, *policy.section_lines(text)])
        if self._sites_policy:
            summary += f", after {self.choices.conf_dir}/{POLICY.name}"
        return File(POLICY, text.encode(), summary=summary)


def upgrade_steps(choices: Choices) -> list[Step]:
    """Only the helper and the units. Nothing is read from the site, which others may write."""
    try:
        unit = (UNITS / CONTAINERS_UNIT).read_text()
    except FileNotFoundError:
        raise SkerryError(f"{CONTAINERS_UNIT} is missing. Run `skerry install`") from None
    placement = re.search(r'^ExecReload=.*? ("?-D.*)$', unit, re.MULTILINE)
    programs, starts = _programs(choices, placement[1] if placement else "")
    return [*programs, *starts]


def _programs(
    choices: Choices, placement: str, drop_ins: Sequence[File] = ()
) -> tuple[list[Step], list[Step]]:
    """The steps that write the helper and the units, and those that start the units."""
    delegate = command_line([sys.executable, "-I", "-m", "nm.cli.delegate", choices.account])
    containers = unit_file(CONTAINERS_UNIT, {"DELEGATE": f"{delegate} {placement}".rstrip()})
    service = command_line([sys.executable, "-I", "-m", "nm.cli.root_service"])
    root = unit_file(ROOT_UNIT, {"SERVICE": service})
    socket = unit_file(ROOT_SOCKET_UNIT, {"GROUP": choices.group})
    daemon = _daemon_unit(choices)

    units = [containers, daemon, root, socket, *drop_ins]
    helper = Program(HELPER, PACKAGED.read_bytes(), group=choices.group, mode=0o4750)
    return [helper, *units, Reload(units)], [
        RootService(root, start=False),
        Socket(socket, start=True),
        Service(containers, start=True),
        # Hadoop's node may still hold the port and the directories, so root starts this one.
        Service(daemon, start=False),
    ]


def _daemon_unit(choices: Choices) -> File:
    conf_dir, account, group = choices
    program = Path(sysconfig.get_path("scripts"), "skerry")
    if not program.exists():
        raise SkerryError(f"there is no {program}. Install skerry in a virtual environment")

    # Not the local directories: a node runs on without a disk that has failed.
    mounts = [sys.prefix, conf_dir]
    values = {"ACCOUNT": account, "GROUP": group, "MOUNTS": quoted(mounts)}
    values["CONF"] = quoted([f"HADOOP_CONF_DIR={conf_dir}"])
    values["DAEMON"] = command_line([program, "daemon", "--conf-dir", conf_dir])
    return unit_file(DAEMON_UNIT, values)


def _sharing_group(path: Path, permission: int) -> str | None:
    """The file's group, if it has this permission and is not root's."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if status.st_gid and status.st_mode & permission and not status.st_mode & stat.S_ISVTX:
            return group_name(status.st_gid)
    return None


def _placement(site: Site) -> list[str]:
    options = []
    for setting in _PLACEMENT:
        if setting.read(site) and (entry := site.lookup(setting.key)):
            options.append(f"-D{setting.key}={entry.value.strip()}")
    return options


def _with_parents(directories: Iterable[Directory]) -> list[Directory]:
    """Each directory once, after those above it. Missing parents become root's."""
    wanted = {directory.path: directory for directory in directories}
    missing = {above for path in wanted for above in path.parents if not above.is_dir()}
    return [wanted.get(path) or Directory(path) for path in sorted({*wanted, *missing})]
