"""From the finished tree to a .deb and an .rpm. They differ only in the host's certificates."""

import shutil
from pathlib import Path
from typing import NamedTuple

from packages.runtime import SITE_PACKAGES
from packages.tools import GLIBC, PREFIX, run

_SUMMARY = "A secure YARN NodeManager that says why a container died"
_DESCRIPTION = "It brings its own Python and libraries. Set a node up with `skerry install`."
_GLIBC = "{}.{}".format(*GLIBC)
_HOOKS = (Path(__file__).parent / "hooks.sh").read_text()

# OpenSSL's default, and the copies that some libraries would use in place of the host's.
_CA_FILES = (
    "ssl/cert.pem",
    f"{SITE_PACKAGES}/certifi/cacert.pem",
    f"{SITE_PACKAGES}/botocore/cacert.pem",
    f"{SITE_PACKAGES}/grpc/_cython/_credentials/roots.pem",
)

_DEB_SCRIPTS = {
    "preinst": "case $1 in upgrade) stop_daemon ;; esac",
    "postinst": "case $1 in configure | abort-upgrade) upgrade_node ;; esac",
    "prerm": "case $1 in remove) remove_node ;; esac",
}
# $1 counts the versions that will be installed. The old one's files go only before %posttrans.
_RPM_SCRIPTS = {
    "pre": 'if [ "$1" -gt 1 ]; then stop_daemon; fi',
    "posttrans": "upgrade_node",
    "preun": 'if [ "$1" -eq 0 ]; then remove_node; fi',
}

_CONTROL = f"""\
Package: skerry
Version: {{version}}
Architecture: amd64
Maintainer: skerry
Installed-Size: {{kilobytes}}
Depends: libc6 (>= {_GLIBC}), ca-certificates, passwd
Section: admin
Priority: optional
Description: {_SUMMARY}
 {_DESCRIPTION}
"""

# Nothing is derived from the files: the bundled libraries must not be offered to other packages.
_SPEC = f"""\
%global __os_install_post %{{nil}}
%global _build_id_links none

Name: skerry
Version: %{{skerry_version}}
Release: %{{skerry_release}}
Summary: {_SUMMARY}
License: See {PREFIX}/licenses/INDEX
AutoReqProv: no
Requires: glibc >= {_GLIBC}, bash, ca-certificates, findutils, shadow-utils

%description
{_DESCRIPTION}

%files
%defattr(-, root, root, -)
{PREFIX}
/usr/bin/skerry
"""


class Release(NamedTuple):
    version: str
    revision: int
    quick: bool
    """Compress less."""


def deb(tree: Path, scratch: Path, output: Path, release: Release) -> Path:
    root = _root(tree, scratch / "deb", "/etc/ssl/certs/ca-certificates.crt")
    version = f"{release.version}-{release.revision}"
    kilobytes = run("du", "--summarize", "--apparent-size", "-k", root).split()[0]
    (root / "DEBIAN").mkdir()
    (root / "DEBIAN/control").write_text(_CONTROL.format(version=version, kilobytes=kilobytes))
    for name, line in _DEB_SCRIPTS.items():
        (root / "DEBIAN" / name).write_text(f"#!/bin/sh\n{_HOOKS}\n{line}\n")
        (root / "DEBIAN" / name).chmod(0o755)

    package = output / f"skerry_{version}_amd64.deb"
    compression = ["-Zgzip", "-z1"] if release.quick else ["-Zxz"]
    run("dpkg-deb", "--root-owner-group", *compression, "--build", root, package)
    return package


def rpm(tree: Path, scratch: Path, output: Path, release: Release) -> Path:
    root = _root(tree, scratch / "rpm", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem")
    hooks = _HOOKS.replace("%", "%%")
    scripts = (f"\n%{name}\n{hooks}\n{line}\n" for name, line in _RPM_SCRIPTS.items())
    (spec := scratch / "skerry.spec").write_text(_SPEC + "".join(scripts))

    name = f"skerry-{release.version}-{release.revision}.x86_64.rpm"
    macros = {
        "skerry_version": release.version,
        "skerry_release": release.revision,
        "_topdir": scratch / "rpmbuild",
        "_dbpath": scratch / "rpmdb",
        "_rpmdir": output,
        "_rpmfilename": name,
        "_buildhost": "localhost",
        "_binary_payload": "w1.gzdio" if release.quick else "w6T0.xzdio",
    }
    defines = [f"--define={key} {value}" for key, value in macros.items()]
    run("rpmbuild", "-bb", "--target=x86_64-linux", f"--buildroot={root}", *defines, spec)
    return output / name


def _root(tree: Path, root: Path, certificates: str) -> Path:
    prefix = root / PREFIX.relative_to("/")
    shutil.copytree(tree, prefix, symlinks=True, copy_function=lambda a, b: Path(b).hardlink_to(a))
    for path in (prefix / name for name in _CA_FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(certificates)
    (root / "usr/bin").mkdir()
    (root / "usr/bin/skerry").symlink_to(PREFIX / "bin/skerry")
    return root
