"""Access to MIT's Kerberos library: the gssapi package, and three calls that it lacks.

The krb5 package is not used: it cannot look up a host's realm, adds 3.5 MB to the daemon, and
takes minutes to compile at each install.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_void_p
from types import ModuleType

from executor.errors import SkerryError


class KerberosError(SkerryError):
    """Its text names the cause and the cure."""


class KdcUnreachable(KerberosError):
    """Unlike other Kerberos errors, this one is worth a retry."""


def library() -> ModuleType:
    """Return gssapi, which only a node with Kerberos loads."""
    try:
        import gssapi
    except ImportError as error:
        raise KerberosError(
            f"Kerberos needs the package gssapi ({error}). Install a C compiler, Python's "
            "headers and libkrb5-dev (or krb5-devel), then skerry with its extra: "
            "pip install '.[kerberos]'"
        ) from None
    return gssapi


def default_realm() -> str:
    with _context() as (krb5, context):
        realm = c_char_p()
        if krb5.krb5_get_default_realm(context, byref(realm)):
            raise KerberosError("Kerberos has no default realm. Set default_realm in krb5.conf")
        name = (realm.value or b"").decode()
        krb5.krb5_free_default_realm(context, realm)
        return name


def realm_of_host(host: str) -> str:
    """By krb5.conf's [domain_realm], or else the default."""
    with _context() as (krb5, context):
        realms = POINTER(c_char_p)()
        name = ""
        if not krb5.krb5_get_host_realm(context, host.encode(), byref(realms)):
            name = (realms[0] or b"").decode()
            krb5.krb5_free_host_realm(context, realms)
    return name or default_realm()


def destroy_cache(name: str) -> None:
    """A cache in memory would otherwise keep its tickets for as long as the process lives."""
    with _context() as (krb5, context):
        cache = c_void_p()
        if not krb5.krb5_cc_resolve(context, name.encode(), byref(cache)):
            krb5.krb5_cc_destroy(context, cache)


@contextmanager
def _context() -> Iterator[tuple[ctypes.CDLL, c_void_p]]:
    # Through gssapi's own module, so that it is the very library that gssapi was linked with.
    krb5 = ctypes.CDLL(library().raw.creds.__file__)
    context = c_void_p()
    if krb5.krb5_init_context(byref(context)):
        raise KerberosError("krb5.conf (or the file in KRB5_CONFIG) cannot be read. Correct it")
    try:
        yield krb5, context
    finally:
        krb5.krb5_free_context(context)
