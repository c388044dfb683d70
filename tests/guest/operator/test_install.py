"""`skerry install` and `skerry doctor` on a real host. tests/installed has the installed daemon."""

import os
import re

import pytest

from executor.paths import HELPER, POLICY
from tests.guest.operator.site import CONF, DATA, LOCAL, LOGS, STATE, sh, skerry, write_site

pytestmark = [pytest.mark.any_mode, pytest.mark.usefixtures("bare_host"), pytest.mark.timeout(900)]

DROP_INS = "/etc/systemd/system/skerry.service.d"
PLACES = f"/etc/systemd/system /etc/skerry /usr/local/libexec {DATA} /var/lib/skerry-install.json"
HIERARCHY = {"yarn.nodemanager.linux-container-executor.cgroups.hierarchy": "/hadoop-yarn"}


def host(details=""):
    """All that an installation may touch."""
    return sh(f"""
        find {PLACES} -printf '%p %u %g %m {details}\\n' 2> /dev/null | sort
        cat /etc/passwd /etc/group
        cat /proc/sys/net/ipv4/ip_forward /sys/fs/cgroup/system.slice/memory.low 2>&1 || :
        find /sys/fs/cgroup -maxdepth 3 -name skerry-containers.service
        systemctl show --property=LoadState,ActiveState,MainPID skerry skerry-containers
    """)


def ownership(path):
    return sh(f"stat --format '%U:%G %a' '{path}'")


def faults(report):
    return re.findall(r"^  FAULT  (.*)", report, re.MULTILINE)


@pytest.mark.long
def test_a_dry_run_then_two_installs_then_undo():
    write_site(HIERARCHY)
    before = host()

    planned = skerry("install", "--conf-dir", CONF, "--dry-run")
    assert host() == before

    done = skerry("install", "--conf-dir", CONF, env=os.environ | {"TZ": "Asia/Tokyo", "PIN": "1"})
    assert done.startswith(planned.replace("would ", ""))
    assert ownership(HELPER) == "root:yarn 4750"
    assert ownership(POLICY) == "root:root 644"
    assert ownership(LOCAL.parent) == ownership(POLICY.parent) == "root:root 755"
    assert ownership(LOCAL) == ownership(LOGS) == "yarn:yarn 755"
    assert ownership(STATE) == "yarn:yarn 700"
    variables = sh("cat /etc/skerry/environment")
    assert 'TZ="Asia/Tokyo"' in variables and "PIN" not in variables
    assert sh("systemd-analyze verify --man=no skerry.service 2>&1") == ""

    installed = host("%i %C@")
    assert skerry("install") == "Nothing to change: skerry is installed.\n"
    assert "would remove the account yarn" in skerry("install", "--undo", "--dry-run")
    assert host("%i %C@") == installed

    # An upgrade reads nothing from the site, and keeps what the last install took from it.
    units = sh("cat /etc/systemd/system/skerry*")
    write_site({"yarn.nodemanager.log-dirs": DATA / "planted"})
    sh(f"echo >> {HELPER}; rm /etc/systemd/system/skerry-root.service")
    assert f"update {HELPER}" in skerry("install", "--upgrade")
    assert sh("cat /etc/systemd/system/skerry*") == units and not (DATA / "planted").exists()
    write_site(HIERARCHY)

    # A daemon that never gets a job, and what the root service leaves of Docker's mounts.
    sh(f"""
        systemctl start skerry
        systemctl stop skerry
        mkdir -p /run/skerry-docker/container/pin
        mount --bind {CONF} /run/skerry-docker/container/pin
    """)

    # In place of the daemon, what it leaves in its unit under the default executor.
    sh(f"""
        mkdir {DROP_INS}
        printf '%s\\n' [Service] Type=oneshot ExecStart= 'ExecStart=setsid --fork sleep 600' \\
            > {DROP_INS}/mine.conf
        systemctl daemon-reload
        systemctl enable --now skerry
        pgrep --uid yarn
        rm -r {DROP_INS}
    """)
    skerry("install", "--undo")
    assert host().splitlines() == before.splitlines()
    assert sh("ls /run | grep -e skerry-docker -e skerry-accounts || :") == ""


@pytest.mark.long
def test_a_hadoop_host_is_taken_over_and_undo_leaves_what_is_the_sites():
    write_site({"yarn.nodemanager.keytab": DATA / "keytab"})
    sh(f"""
        groupadd --system hadoop
        useradd --system --gid hadoop yarn
        install -d -o yarn -g hadoop -m 775 {LOGS}
        install -g hadoop -m 440 /dev/null {DATA}/keytab
        chown -R root:hadoop {CONF}; chmod 750 {CONF}; chmod 640 {CONF}/*
    """)
    (CONF / POLICY.name).write_text(
        "yarn.nodemanager.linux-container-executor.group=hadoop\n"
        "banned.users=mallory#a comment\nmin.user.id=500\nallowed.system.users=#none\n"
        "skerry.sandbox.shared-paths=/srv\n"
    )
    accounts = sh("cat /etc/passwd /etc/group")

    sh("groupadd skerry; gpasswd --add daemon skerry")
    assert "Take daemon out of it" in skerry("install", "--conf-dir", CONF, status=1)
    sh("groupdel skerry")

    said = skerry("install", "--conf-dir", CONF)
    assert "accounts in hadoop can read the node's keytab" in said
    assert "cgroup-roots=/sys/fs/cgroup; skerry.sandbox.shared-paths=/srv" in said
    assert ownership(HELPER) == "root:skerry 4750"
    assert ownership(LOGS) == "yarn:hadoop 755"
    assert sh("id -Gn yarn") == "hadoop skerry"
    lines = POLICY.read_text().splitlines()
    assert {"banned.users=mallory", "min.user.id=500", f"skerry.allowed.log-dirs={LOGS}"} <= {
        *lines
    }
    assert "a container with 64 MB" in skerry("doctor")

    sites = CONF / POLICY.name
    sites.write_text(sites.read_text().replace("min.user.id=500", "MIN.USER.ID=2000"))
    sh(f"chown yarn {sites}")
    assert skerry("install").startswith("Nothing to change: skerry is installed.\n")
    sh(f"chown root {sites}")
    assert "min.user.id=2000" in skerry("install")
    assert "min.user.id=2000" in POLICY.read_text().splitlines()
    sites.write_text("\nmin.user.id=2,000\n")
    assert f"line 2 of {sites}" in skerry("install", status=1)
    POLICY.write_text(POLICY.read_text().replace("min.user.id=2000", "Min.User.Id=70000"))
    assert "min.user.id" in skerry("doctor", status=1)

    edited = POLICY.read_text().replace("mallory", "mallory,eve")
    POLICY.write_text(edited)
    (LOCAL / "data").write_text("precious")
    assert f"keep {POLICY}, which was edited" in skerry("install", "--undo")

    assert POLICY.read_text() == edited
    assert (LOCAL / "data").read_text() == "precious"
    assert ownership(LOGS) == "yarn:hadoop 775"
    assert not STATE.exists() and not HELPER.exists()
    assert sh("cat /etc/passwd /etc/group") == accounts


@pytest.mark.long
def test_doctor_reports_every_fault_in_one_run_and_its_cures_work():
    write_site()
    skerry("install", "--conf-dir", CONF)
    sh(f"chmod 750 {HELPER}; chmod g+w {POLICY.parent}; chmod o-x '{LOCAL.parent}'")

    three = faults(skerry("doctor", status=1))
    # The closed directory also keeps the helper from the one beneath it.
    assert len([fault for fault in three if str(LOCAL) not in fault]) == 3, three
    for cure in f"chmod 4750 {HELPER}", f"chmod go-w {POLICY.parent}", f"chmod o+x {LOCAL.parent}":
        assert any(cure in fault.replace("'", "") for fault in three), three

    sh(f"chmod go-w {POLICY.parent}; chmod o+x '{LOCAL.parent}'")
    assert f"update {HELPER}" in skerry("install")
    assert faults(skerry("doctor", user="yarn", group="yarn", extra_groups=[], cwd="/")) == []

    write_site({"yarn.nodemanager.vmem-pmem-ratio": "2,1", "skerry.pids.max": "many"})
    sh(f"""
        systemctl stop skerry-containers
        mkdir {DROP_INS}
        printf '[Service]\\nKillMode=mixed\\n' > {DROP_INS}/mine.conf
        systemctl daemon-reload
        echo 'export JAVA_HOME=/usr' >> /etc/skerry/environment
        chown root {STATE}
        mount --bind -o nosuid {HELPER.parent} {HELPER.parent}
    """)
    try:
        many = "\n".join(faults(skerry("doctor", status=1)))
    finally:
        sh(f"umount {HELPER.parent}")
    for cause in (
        *("vmem-pmem-ratio is '2,1'", "skerry.pids.max is 'many'", "KillMode=mixed", "nosuid"),
        *("is a shell command", f"yarn cannot write {STATE}", "start skerry-containers.service"),
    ):
        assert cause in many


def test_install_refuses_all_that_is_unsafe_at_once_and_changes_nothing():
    write_site({"yarn.nodemanager.log-dirs": "/etc"})
    before = host()
    sh("chmod o+w /opt/skerry/bin")
    try:
        refusal = skerry("install", "--conf-dir", CONF, status=1)
    finally:
        sh("chmod o-w /opt/skerry/bin")

    assert "chmod go-w /opt/skerry/bin" in refusal
    assert "/etc holds files" in refusal
    assert host() == before
