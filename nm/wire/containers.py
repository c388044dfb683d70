"""ContainerManagementProtocol: what ApplicationMasters and the ResourceManager ask of a node."""

import logging
from collections.abc import Collection, Iterator, Sized
from contextlib import contextmanager

from google.protobuf.message import Message

from nm.core import audit
from nm.core.interfaces import Refused, UnknownAuxService
from nm.core.node import Node
from nm.model import ContainerId
from nm.wire import errors, records
from nm.wire.authority import Authority, Caller
from nm.wire.errors import ContainerError, JavaError, Malformed
from nm.wire.framing import Messages, Steps, display_text
from nm.wire.launch import read_launch_context, read_resources
from nm.wire.pb import containers_pb2 as pb
from nm.wire.pb import records_pb2

log = logging.getLogger(__name__)

MAX_BATCH = 10_000


class ContainerService:
    protocol = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
    version = 1
    queries: Collection[str] = ("getContainerStatuses", "getLocalizationStatuses")

    def __init__(self, node: Node, authority: Authority) -> None:
        self._node = node
        self._authority = authority

    def call(self, method: str, arguments: Messages, caller: Caller) -> Steps[Message]:
        """Each container of a batch is a step.

        Changes and refusals are audited, except for queries about unknown containers.
        """
        try:
            return (yield from self._dispatch(method, arguments, caller))
        except Refused as refusal:
            _audit(caller, method, None, str(refusal))
            raise JavaError(errors.YARN_EXCEPTION, str(refusal)) from None
        except (JavaError, Malformed) as error:
            _audit(caller, method, None, str(error))
            raise

    def _dispatch(self, method: str, arguments: Messages, caller: Caller) -> Steps[Message]:
        match method:
            case "startContainers":
                return (yield from self._start(arguments.read(pb.StartRequest), caller))
            case "stopContainers":
                return (yield from self._stop(arguments.read(pb.StopRequest), caller))
            case "getContainerStatuses":
                return (yield from self._status(arguments.read(pb.StatusRequest), caller))
            case "updateContainer" | "increaseContainersResource":
                return (yield from self._update(arguments.read(pb.UpdateRequest), caller))
            case "getLocalizationStatuses":
                return (yield from self._files(arguments.read(pb.FilesRequest), caller))
        _audit(caller, method, self._change(method, arguments, caller))
        return pb.Done()

    def _change(self, method: str, arguments: Messages, caller: Caller) -> ContainerId:
        """Serve a call on one container, and return which."""
        match method:
            case "signalToContainer":
                own, command = records.read_signal(arguments.read(records_pb2.SignalRequest))
                self._authority.check_access(caller, own, "signal")
                self._node.signal(own, command, "the ApplicationMaster")
            case "localize":
                request = arguments.read(pb.LocalizeRequest)
                own = self._own(request.container_id, caller, "localize for")
                self._node.live(own).localize(read_resources(request.local_resources))
            case "reInitializeContainer":
                return self._reinitialize(arguments.read(pb.ReinitializeRequest), caller)
            case "restartContainer":
                own = self._own(arguments.read(records_pb2.ContainerId), caller, "restart")
                self._node.live(own).reinitialize(None, commit=True)
            case "rollbackLastReInitialization":
                own = self._own(arguments.read(records_pb2.ContainerId), caller, "roll back")
                self._node.live(own).roll_back()
            case "commitLastReInitialization":
                own = self._own(arguments.read(records_pb2.ContainerId), caller, "commit")
                self._node.live(own).commit()
            case _:
                message = f"Unknown method {method} called on {self.protocol} protocol."
                raise JavaError(errors.NO_SUCH_METHOD, message)
        return own

    def _start(self, request: pb.StartRequest, caller: Caller) -> Steps[pb.StartReply]:
        self._authority.check_ready()
        _check_size(request.starts)

        reply = pb.StartReply()
        services: dict[str, bytes] = {}
        for start in request.starts:
            yield
            self._check_still_ready(reply)
            if not start.HasField("container_token"):
                raise JavaError(errors.YARN_EXCEPTION, "Invalid ContainerToken: none was sent")
            allocation = self._authority.verify_token(start.container_token)

            with _failure_per_container(reply, allocation.container_id, caller):
                self._authority.check_start(caller, allocation)
                context = read_launch_context(start.container_launch_context)
                metadata = self._node.start(allocation, context)
                self._authority.started(caller, allocation)
                services.update(metadata)
                records.write_container_id(reply.succeeded_requests.add(), allocation.container_id)

        if reply.failed_requests:
            first = reply.failed_requests[0].exception.message
            count = len(reply.failed_requests)
            log.warning("refused %d start(s) by %s: %r", count, caller.attempt, first[:500])
        for name, data in services.items():
            reply.services_meta_data.add(key=name, value=data)
        return reply

    def _check_still_ready(self, reply: pb.StartReply | pb.UpdateReply) -> None:
        """The client retries a call that fails whole, which is safe only if nothing was done."""
        if not reply.succeeded_requests:
            self._authority.check_ready()

    def _stop(self, request: pb.StopRequest, caller: Caller) -> Steps[pb.StopReply]:
        _check_size(request.container_id)
        reply = pb.StopReply()
        for container_id in map(records.read_container_id, request.container_id):
            yield
            with _failure_per_container(reply, container_id, caller):
                self._authority.check_access(caller, container_id, "stop")
                self._node.stop(container_id)
                records.write_container_id(reply.succeeded_requests.add(), container_id)
        return reply

    def _status(self, request: pb.StatusRequest, caller: Caller) -> Steps[pb.StatusReply]:
        _check_size(request.container_id)
        reply = pb.StatusReply()
        # Each once: or a short request could ask for long diagnostics thousands of times over.
        for container_id in dict.fromkeys(map(records.read_container_id, request.container_id)):
            yield
            with _failure_per_container(reply, container_id, caller):
                self._authority.check_access(caller, container_id, "get status for")
                status = self._node.status(container_id)
                records.write_status(reply.status.add(), status)
        return reply

    def _update(self, request: pb.UpdateRequest, caller: Caller) -> Steps[pb.UpdateReply]:
        self._authority.check_ready()
        _check_size(request.update_container_token)
        reply = pb.UpdateReply()
        for token in request.update_container_token:
            yield
            self._check_still_ready(reply)
            allocation = self._authority.verify_token(token)
            with _failure_per_container(reply, allocation.container_id, caller):
                self._authority.check_update(caller, allocation)
                self._node.live(allocation.container_id).update(allocation)
                records.write_container_id(reply.succeeded_requests.add(), allocation.container_id)
        return reply

    def _files(self, request: pb.FilesRequest, caller: Caller) -> Steps[pb.FilesReply]:
        _check_size(request.container_id)
        reply = pb.FilesReply()
        for container_id in dict.fromkeys(map(records.read_container_id, request.container_id)):
            yield
            with _failure_per_container(reply, container_id, caller):
                self._authority.check_access(caller, container_id, "get status for")
                statuses = self._node.live(container_id).file_statuses()
                files = reply.containers.add()
                records.write_container_id(files.container_id, container_id)
                for name, state, diagnostics in statuses:
                    files.localization_statuses.add(
                        resource_key=name,
                        localization_state=f"L_{state.name}",
                        diagnostics=display_text(diagnostics) or None,
                    )
        return reply

    def _reinitialize(self, request: pb.ReinitializeRequest, caller: Caller) -> ContainerId:
        own = self._own(request.container_id, caller, "re-initialize")
        container, context = self._node.live(own), None
        if request.HasField("container_launch_context"):
            context = read_launch_context(request.container_launch_context)
        container.reinitialize(context, commit=request.auto_commit)
        return own

    def _own(self, message: records_pb2.ContainerId, caller: Caller, action: str) -> ContainerId:
        container_id = records.read_container_id(message)
        self._authority.check_access(caller, container_id, action)
        return container_id


_Reply = pb.StartReply | pb.StopReply | pb.StatusReply | pb.UpdateReply | pb.FilesReply
_METHODS: dict[type[_Reply], str] = {
    pb.StartReply: "startContainers",
    pb.StopReply: "stopContainers",
    pb.StatusReply: "getContainerStatuses",
    pb.UpdateReply: "updateContainer",
    pb.FilesReply: "getLocalizationStatuses",
}


def _check_size(batch: Sized) -> None:
    if len(batch) > MAX_BATCH:
        message = f"One call may name {MAX_BATCH} containers, not {len(batch)}. Split the batch."
        raise JavaError(errors.YARN_EXCEPTION, message)


def _audit(caller: Caller, method: str, target: ContainerId | None, refusal: str = "") -> None:
    audit.record(
        caller.user,
        method,
        success=not refusal,
        target=str(target or ""),
        detail=f"{caller.attempt}: {refusal}" if refusal else str(caller.attempt),
        peer=caller.peer,
    )


@contextmanager
def _failure_per_container(
    reply: _Reply, container_id: ContainerId, caller: Caller
) -> Iterator[None]:
    """Record one container's failure in the reply, and let the rest of the batch go on."""
    method = _METHODS[type(reply)]
    is_question = isinstance(reply, pb.StatusReply | pb.FilesReply)

    def fail(java_class: str, message: str, *, audited: bool = True) -> None:
        failure = reply.failed_requests.add()
        records.write_container_id(failure.container_id, container_id)
        failure.exception.class_name = java_class
        failure.exception.message = display_text(message)
        failure.exception.trace = display_text(f"{java_class}: {message}")
        if audited:
            _audit(caller, method, container_id, message)

    try:
        yield
    except ContainerError as error:
        fail(error.java_class, str(error))
    except UnknownAuxService as error:
        fail(errors.INVALID_AUX_SERVICE, str(error))
    except Refused as error:
        fail(errors.YARN_EXCEPTION, str(error), audited=not is_question)
    except JavaError:
        raise
    except Exception:
        log.exception("a request for %s failed", container_id)
        message = f"The NodeManager failed on {container_id}. Its log has the cause."
        fail(errors.YARN_EXCEPTION, message)
    else:
        if not is_question:
            _audit(caller, method, container_id)
