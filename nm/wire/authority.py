"""Authentication and authorization: NM tokens for connections, container tokens for starts.

A token's password is an HMAC of its identifier, under a master key that the ResourceManager
shares with the nodes. The checks come in the order of Hadoop's node and raise the same classes.
"""

import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from executor.settings import Setting, Site
from nm.config.signing import ALGORITHM, HASHES
from nm.core.store.interface import Store
from nm.model import Allocation, ApplicationId, AttemptId, ContainerId, MasterKey, NodeId
from nm.wire import errors, records
from nm.wire.allocation import read_allocation
from nm.wire.errors import ContainerError, JavaError, Malformed
from nm.wire.framing import parse, text
from nm.wire.keys import AttemptKeys, KeyRing, SpentTokens
from nm.wire.pb.tokens_pb2 import NodeTokenIdentifier, Token
from nm.wire.sasl import digest
from nm.wire.sasl.protection import PROTECTION, Level


def _mechanism(value: str) -> None:
    if value != digest.MECHANISM:
        raise ValueError(f"skerry checks tokens with {digest.MECHANISM} only: write that")


MECHANISM = Setting(
    "hadoop.security.sasl.mechanism",
    _mechanism,
    digest.MECHANISM,
    "The SASL mechanism for tokens.",
)


@dataclass(frozen=True, slots=True)
class Caller:
    """The identity in an NM token, and the client's address."""

    attempt: AttemptId
    user: str
    key_id: int
    peer: str = ""


@dataclass(frozen=True, kw_only=True)
class TokenConfig:
    algorithm: str
    protection: tuple[Level, ...] = (Level.AUTHENTICATION,)

    @classmethod
    def from_site(cls, site: Site) -> Self:
        MECHANISM.read(site)  # Refuses any but the one that skerry has.
        return cls(algorithm=ALGORITHM.read(site), protection=PROTECTION.read(site))


class Authority:
    def __init__(
        self,
        config: TokenConfig,
        *,
        clock: Callable[[], float] = time.time,
        store: Store | None = None,
    ) -> None:
        self.protection = config.protection
        """The levels that a connection may choose from."""
        store = store or Store()
        self._hash = HASHES[config.algorithm]
        self._clock = clock
        self._node: NodeId | None = None
        self._rm_identifier: int | None = None
        self._container_keys = KeyRing(store, "container-key")
        self._nm_keys = KeyRing(store, "nm-key")
        self._attempt_keys = AttemptKeys(store)
        self._spent = SpentTokens(store)

    # For the heartbeat loop: nm.core.interfaces.Keys.

    @property
    def container_key(self) -> MasterKey | None:
        return self._container_keys.current

    @property
    def nm_key(self) -> MasterKey | None:
        return self._nm_keys.current

    def registered(self, node: NodeId, rm_identifier: int) -> None:
        self._node = node
        self._rm_identifier = rm_identifier

    def unregistered(self) -> None:
        self._rm_identifier = None

    def roll(self, container_key: MasterKey | None, nm_key: MasterKey | None) -> None:
        self._container_keys.roll(container_key)
        self._nm_keys.roll(nm_key)

    def forget_application(self, application: ApplicationId) -> None:
        self._attempt_keys.forget(application)
        self._spent.forget_expired(self._now_ms())

    # For SASL.

    def identify(self, identifier: bytes) -> tuple[Caller, bytes]:
        """Return the identity in an NM token, and the password that SASL must then verify."""
        if self._node is None or self.nm_key is None:
            raise JavaError(errors.RETRIABLE, "This node has not registered yet. Try again.")

        try:
            token = parse(NodeTokenIdentifier, identifier)
            node = NodeId(text(token.node_id.host), token.node_id.port)
            attempt = records.read_attempt(token.app_attempt_id)
            caller = Caller(attempt, text(token.app_submitter), token.key_id)
        except Malformed as error:
            raise JavaError(errors.INVALID_TOKEN, f"Invalid NMToken: {error}") from None

        if node != self._node:
            message = f"The NMToken of {attempt} is for node {node}, and this is {self._node}"
            raise JavaError(errors.INVALID_TOKEN, message)

        key = self._nm_keys.find(caller.key_id) or self._attempt_keys.find(attempt)
        if key is None:
            message = f"The NMToken of {attempt} names a master key that this node does not have"
            raise JavaError(errors.INVALID_TOKEN, message)
        return caller, hmac.digest(key.secret, identifier, self._hash)

    # For the RPC methods.

    def check_ready(self) -> None:
        if self._rm_identifier is None:
            message = "This node takes no containers until it has registered. Try again."
            raise JavaError(errors.NOT_YET_READY, message)

    def verify_token(self, token: Token) -> Allocation:
        """Return what a container token grants, if the ResourceManager signed it for this node."""
        try:
            allocation = read_allocation(token.identifier)
        except Malformed as error:
            raise JavaError(errors.YARN_EXCEPTION, f"Invalid ContainerToken: {error}") from None

        subject = f"The token of {allocation.container_id}"
        if allocation.node != str(self._node):
            message = f"{subject} is for node {allocation.node[:300]}, and this is {self._node}"
            raise JavaError(errors.INVALID_TOKEN, message)

        key = self._container_keys.find(allocation.master_key_id)
        if key is None:
            message = f"{subject} names a master key that this node does not have"
            raise JavaError(errors.INVALID_TOKEN, message)

        signature = hmac.digest(key.secret, token.identifier, self._hash)
        if not hmac.compare_digest(signature, token.password):
            raise JavaError(errors.INVALID_TOKEN, f"{subject} has a wrong signature")
        return allocation

    def check_start(self, caller: Caller, allocation: Allocation) -> None:
        self._check_token(caller, allocation, starting=True)

    def check_update(self, caller: Caller, allocation: Allocation) -> None:
        """An update's token cannot be used twice either: the node wants a newer version."""
        self._check_token(caller, allocation, starting=False)

    def started(self, caller: Caller, allocation: Allocation) -> None:
        """Spend the container token, and honour the caller's NM token while its application lives.

        An attempt gets one NM token for each node, and may outlive any number of master keys.
        """
        self._spent.add(allocation.container_id, allocation.expires_ms)
        if key := self._key_of(caller):
            self._attempt_keys.keep(caller.attempt, key)

    def check_access(self, caller: Caller, container_id: ContainerId, action: str) -> None:
        # By application and not by attempt: a new master takes over the previous one's containers.
        if container_id.application != caller.attempt.application:
            raise ContainerError(
                f"{caller.attempt} attempted to {action} non-application container : {container_id}"
            )

    def _check_token(self, caller: Caller, allocation: Allocation, *, starting: bool) -> None:
        container_id = allocation.container_id
        if reason := self._refusal_reason(caller, allocation, starting):
            action = "start container" if starting else "increase container resource"
            raise ContainerError(f"Unauthorized request to {action}. {reason}")

        if self._rm_identifier is None:  # Since an earlier container of the same call.
            raise ContainerError("This node is stopping, or is registering again.")
        if allocation.rm_identifier != self._rm_identifier:
            message = f"Container {container_id} rejected as it is allocated by a previous RM"
            raise ContainerError(message, errors.INVALID_CONTAINER)

        if self._key_of(caller) is None:
            message = f"The NMToken of {caller.attempt} is too old to start or update a container"
            raise JavaError(errors.INVALID_TOKEN, message)

        _check_names(allocation)

    def _refusal_reason(self, caller: Caller, allocation: Allocation, starting: bool) -> str | None:
        container_id = allocation.container_id
        now_ms = self._now_ms()
        self._spent.forget_expired(now_ms)

        if container_id.application != caller.attempt.application:
            return f"{container_id} is not of the application of {caller.attempt}."
        if allocation.user != caller.user:
            return f"{container_id} is for user {allocation.user!r}, not for {caller.user!r}."
        if starting and container_id in self._spent:
            return f"Attempt to relaunch the same container with id {container_id}."
        if allocation.expires_ms < max(now_ms, self._spent.forgotten_until_ms + 1):
            return (
                f"This token is expired. It ran out at {allocation.expires_ms} and this node's "
                f"clock says {now_ms}. If it is new, compare the clock with the ResourceManager's."
            )
        return None

    def _key_of(self, caller: Caller) -> MasterKey | None:
        key = self._nm_keys.find(caller.key_id) or self._attempt_keys.find(caller.attempt)
        return key if key and key.id == caller.key_id else None

    def _now_ms(self) -> int:
        return int(self._clock() * 1000)


def _check_names(allocation: Allocation) -> None:
    """The user and the id become directories. A signature does not make them safe for that.

    Under simple authentication the ResourceManager signs whatever name a client claims.
    """
    user = allocation.user
    if (
        user in ("", ".", "..")
        or user.startswith("-")
        or not user.isprintable()
        or "/" in user
        or "," in user  # It separates the directories in LOCAL_DIRS.
        or len(user.encode()) > 255
    ):
        raise ContainerError(f"The user name {user[:300]!r} cannot be used as a directory's name")

    container_id = allocation.container_id
    application = container_id.application
    numbers = (application.cluster_timestamp, application.number, container_id.attempt.number)
    if min(*numbers, container_id.number) < 0:
        raise ContainerError(f"The id {container_id} has a negative part")
