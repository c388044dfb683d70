"""`skerry run --sandbox strict` without the helper. tests/guest/linux has what it keeps apart."""

import ctypes
import subprocess
import sys
from pathlib import Path

import pytest

from tests.guest.linux.tenants import TABLE
from tests.support import SKERRY

SHARED = "skerry.sandbox.shared-paths"
CREATE_RULESET = 444
HAS_LANDLOCK = ctypes.CDLL(None).syscall(CREATE_RULESET, None, 0, 1) >= 2

# A filter that answers Landlock's first call with ENOSYS, as a kernel without it does.
WITHOUT_LANDLOCK = f"""
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, {CREATE_RULESET}), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def strict(*words, cwd, before=()):
    command = [*before, SKERRY, "run", "--sandbox", "strict", *words]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_command_writes_only_its_own_directory(tmp_path):
    (work := tmp_path / "work").mkdir()
    (tmp_path / "secret").write_text("secret")
    hide = f"-Dskerry.sandbox.hidden-paths={tmp_path}/secret"
    done = strict(hide, "sh", "-c", "cat ../secret; touch ../out in $TMPDIR/a", cwd=work)
    if HAS_LANDLOCK:
        assert (done.stdout, done.stderr.count("Permission denied")) == ("", 2), done.stderr
    else:
        assert "needs the Landlock of Linux 5.19" in done.stderr
    assert (work / "in").exists() is HAS_LANDLOCK
    assert not (tmp_path / "out").exists()


def test_the_site_shares_a_file_and_its_conf_stays_readable_but_for_secrets(tmp_path, monkeypatch):
    (conf := tmp_path / "conf").mkdir()
    for name in "core-site.xml", "nm.keytab", "../shared":
        (conf / name).write_text(f"{name} ")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(conf))
    site = f"-Dyarn.nodemanager.keytab={conf}/nm.keytab", f"-D{SHARED}={tmp_path}/shared"
    script = f"cat $HADOOP_CONF_DIR/*; echo more >>{tmp_path}/shared"
    done = strict(*site, "--private", "sh", "-c", script, cwd=tmp_path)
    assert done.stdout == ("core-site.xml " if HAS_LANDLOCK else ""), done.stderr
    assert ("more" in (tmp_path / "shared").read_text()) is HAS_LANDLOCK


@pytest.mark.parametrize(("names", "shown"), [("certificate", ""), ("certificate key", "public")])
def test_a_tls_key_is_hidden_in_whichever_file_it_is(tmp_path, monkeypatch, names, shown):
    (conf := tmp_path / "conf").mkdir()
    for name in names.split():
        (conf / name).write_text("public" if shown and name == "certificate" else "private")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(conf))
    site = [f"-Dskerry.tls.{name}={conf / name}" for name in names.split()]
    done = strict(*site, "--private", "sh", "-c", "cat $HADOOP_CONF_DIR/*", cwd=tmp_path)
    assert done.stdout == (shown if HAS_LANDLOCK else "")
    assert ("Permission denied" if HAS_LANDLOCK else "Landlock") in done.stderr


def test_secrets_are_hidden_under_a_relative_path_and_a_renamed_server_file(tmp_path, monkeypatch):
    (conf := tmp_path / "conf").mkdir()
    store = "<name>ssl.server.keystore.location</name><value>conf/node.jks</value>"
    (conf / "tls.xml").write_text(f"<configuration><property>{store}</property></configuration>")
    (conf / "node.jks").write_text("private")
    (conf / "core-site.xml").write_text(public := "<configuration/>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(conf))
    site = "--conf-dir", conf, "-Dhadoop.ssl.server.conf=tls.xml"
    done = strict(*site, "--private", "sh", "-c", "cat $HADOOP_CONF_DIR/*", cwd=tmp_path)
    assert done.stdout == (public if HAS_LANDLOCK else "")
    assert done.stderr.count("Permission denied") == 2 * HAS_LANDLOCK


def test_it_does_not_start_above_what_it_must_hide():
    done = strict("true", cwd="/")
    assert done.returncode == 125
    assert ("add --private" if HAS_LANDLOCK else "Landlock") in done.stderr


def test_a_kernel_without_landlock_is_an_error_with_a_cure(tmp_path):
    done = strict("touch", "ran", cwd=tmp_path, before=[sys.executable, "-c", WITHOUT_LANDLOCK])
    assert (done.returncode, list(tmp_path.iterdir())) == (125, [])
    assert "has none. Use such a kernel, or the linux executor" in done.stderr


def test_the_values_of_env_leave_skerrys_command_line():
    script = 'read -r _ _ _ skerry _ </proc/$PPID/stat; cat /proc/$skerry/cmdline; echo "$A$B"'
    words = ["--env", "A=hunter", "--env=B=2", "--", "sh", "-c", script]
    shown = subprocess.check_output([SKERRY, "run", *words], text=True).split("\0")
    assert shown[shown.index("--env") :][:3] == ["--env", "A=******", "--env=B=*"]
    assert shown[-1] == "hunter2\n"


def test_the_manual_has_the_table_that_the_guest_measures():
    assert TABLE in (Path(__file__).parents[4] / "docs/sandbox.md").read_text()
