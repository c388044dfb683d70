"""What the .rpm declares and holds."""

import subprocess


def query(rpm, *options):
    return subprocess.check_output(
        ["rpm", "--query", "--nosignature", "--package", rpm, *options], text=True
    )


def test_it_needs_only_what_el_8_has_and_offers_no_library(rpm):
    needs = set(query(rpm, "--requires").splitlines())
    features = {it.split()[0].removeprefix("rpmlib") for it in needs if it.startswith("rpmlib")}
    assert {it for it in needs if not it.startswith("rpmlib")} == {
        *("/bin/sh", "bash", "ca-certificates", "findutils", "glibc >= 2.28", "shadow-utils")
    }
    assert features <= {
        *("(CompressedFileNames)", "(FileDigests)", "(PartialHardlinkSets)"),
        *("(PayloadFilesHavePrefix)", "(PayloadIsXz)"),
    }
    assert all(it.startswith("skerry") for it in query(rpm, "--provides").splitlines())


def test_it_has_the_debs_files_and_they_are_roots_alone(rpm, deb):
    rows = query(rpm, "--queryformat", "[%{FILEMODES:perms} %{FILEUSERNAME} %{FILENAMES}\n]")
    files = [row.split(" ", 2) for row in rows.splitlines()]
    assert {(mode, owner) for mode, owner, _ in files} == {
        (mode, "root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx")
    }

    listing = subprocess.check_output(f"dpkg-deb --fsys-tarfile {deb} | tar -t", shell=True)
    in_deb = {line[1:].rstrip("/") for line in listing.decode().splitlines()}
    assert {name for *_, name in files} == in_deb - {"", "/usr", "/usr/bin", "/usr/lib"}
    assert not [name for name in in_deb if "libreadline" in name or "prctl" in name]
