"""Which starts, stops and status calls are refused, with what class, and how widely."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest

from executor.errors import SettingError
from executor.settings import Site
from nm.core.store.interface import Store
from nm.model import ContainerId, MasterKey, Resource
from nm.wire import errors, records
from nm.wire.authority import Authority, TokenConfig
from nm.wire.containers import MAX_BATCH, ContainerService
from nm.wire.errors import JavaError, Malformed
from nm.wire.framing import Messages, frame
from nm.wire.keys import SpentTokens
from nm.wire.launch import MAX_ENTRIES
from nm.wire.pb import containers_pb2 as pb
from nm.wire.pb import records_pb2
from tests.unit.nm.wire.support import (
    ATTEMPT,
    CALLER,
    CONTAINER_KEY,
    NM_KEY,
    NODE,
    NOW_MS,
    OTHER_ATTEMPT,
    RM,
    PaperNode,
    finished,
    mutations,
    naming,
    nm_token,
    registered_authority,
    start,
)

FIRST = ContainerId(ATTEMPT, 1)
FILE = {"resource": {"scheme": "file", "file": "/a"}, "type": "FILE", "visibility": "PUBLIC"}


class Bench:
    def __init__(self):
        self.now_ms = NOW_MS
        self.authority = registered_authority(clock=lambda: self.now_ms / 1000)
        self.node = PaperNode()
        self.service = ContainerService(self.node, self.authority)

    def call(self, method, request, caller=CALLER):
        return finished(self.service.call(method, Messages(frame(request)[4:]), caller))

    def start(self, *starts, caller=CALLER):
        return self.call("startContainers", pb.StartRequest(starts=starts), caller)

    def starts(self, request, caller=CALLER):
        return len(self.start(request, caller=caller).succeeded_requests) == 1

    def refusal(self, request):
        (failure,) = self.start(request).failed_requests
        return failure.exception.message


@pytest.fixture
def bench():
    return Bench()


def thrown(action, *arguments):
    with pytest.raises(JavaError) as caught:
        action(*arguments)
    return caught.value.java_class


def with_resource(**changes):
    fields = {name: value for name, value in (FILE | changes).items() if value is not None}
    return {"local_resources": [{"key": "lib", "value": fields}]}


def test_the_node_gets_all_that_the_token_grants(bench):
    grant = {
        "priority": {"priority": 4},
        "creation_time": 5,
        "version": 6,
        "node_label_expression": "gpu",
        "container_type": "APPLICATION_MASTER",
        "execution_type": "OPPORTUNISTIC",
        "allocation_request_id": 7,
        "allocation_tags": ["a"],
    }
    reply = bench.start(start(**grant), start(2))
    assert [(entry.key, entry.value) for entry in reply.services_meta_data] == [
        ("shuffle", b"port")
    ]

    (master, _), (task, _) = bench.node.started.values()
    assert (task.resource, task.is_master, task.opportunistic) == (Resource(512, 2), False, False)
    assert master == replace(
        task,
        container_id=FIRST,
        priority=4,
        created_ms=5,
        version=6,
        label_expression="gpu",
        is_master=True,
        opportunistic=True,
        allocation_request_id=7,
        tags=("a",),
    )


def altered(**fields):
    request = start()
    request.container_token.MergeFrom(type(request.container_token)(**fields))
    return request


FAIL_THE_CALL = {
    "signature": (start(key=MasterKey(CONTAINER_KEY.id, b"a guess")), errors.INVALID_TOKEN),
    "no password": (altered(password=b""), errors.INVALID_TOKEN),
    "more memory": (
        altered(identifier=start(resource={"memory": 9999}).container_token.identifier),
        errors.INVALID_TOKEN,
    ),
    "unknown key": (start(key=MasterKey(99, CONTAINER_KEY.secret)), errors.INVALID_TOKEN),
    "nm key": (start(key=NM_KEY), errors.INVALID_TOKEN),
    "node": (start(nm_host_addr="node1:8042"), errors.INVALID_TOKEN),
    "no token": (pb.Start(), errors.YARN_EXCEPTION),
    "garbage": (altered(identifier=b"\xff"), errors.YARN_EXCEPTION),
    "huge token": (start(allocation_tags=[""] * 30_000), errors.YARN_EXCEPTION),
    "credentials": (start(context={"tokens": b"secret"}), errors.YARN_EXCEPTION),
    "empty credentials": (start(context={"tokens": b""}), errors.YARN_EXCEPTION),
}


@pytest.mark.parametrize("name", FAIL_THE_CALL)
def test_these_fail_the_whole_call(bench, name):
    request, java_class = FAIL_THE_CALL[name]
    assert thrown(bench.start, request, start(2)) == java_class
    assert not bench.node.started


YARN = errors.YARN_EXCEPTION
FAIL_ALONE = {
    "application": (start(attempt=OTHER_ATTEMPT), YARN, "not of the application"),
    "user": (start(app_submitter="bob"), YARN, "for user 'bob'"),
    "expiry": (start(expiry_timestamp=NOW_MS - 1), YARN, "This token is expired"),
    "old rm": (start(rm_identifier=RM - 1), errors.INVALID_CONTAINER, "previous RM"),
    "negative id": (start(-1), YARN, "negative"),
    "service": (start(context={"service_data": [{"key": "x"}]}), errors.INVALID_AUX_SERVICE, "aux"),
    "url": (start(context=with_resource(resource=None)), YARN, "Null resource URL"),
    "type": (start(context=with_resource(type=None)), YARN, "Null resource type"),
    "visibility": (start(context=with_resource(visibility=None)), YARN, "Null resource visibility"),
    "entries": (start(context={"command": [""] * (MAX_ENTRIES + 1)}), YARN, "more than"),
    "acl": (start(context={"application_acls": [{"acl": "u," * 200_000}]}), YARN, "Name a group"),
    "not text": (start(context=pb.LaunchContext.FromString(b"\x2a\1\xff")), YARN, "UTF-8"),
}


@pytest.mark.parametrize("name", FAIL_ALONE)
def test_these_fail_one_container_and_spend_no_token(bench, name):
    request, java_class, words = FAIL_ALONE[name]
    reply = bench.start(request, start(2))
    (failure,) = reply.failed_requests
    assert failure.exception.class_name == java_class
    assert words in failure.exception.message
    assert [started.id for started in reply.succeeded_requests] == [2]
    assert list(bench.node.started) == [ContainerId(ATTEMPT, 2)]
    assert bench.starts(start(1))


@pytest.mark.parametrize("user", ["", ".", "..", "../b", "-rf", "a\0", "a\n", "a,b", "é" * 128])
def test_a_user_name_that_is_no_directory_name_is_refused(bench, user):
    reply = bench.start(start(app_submitter=user), caller=replace(CALLER, user=user))
    assert "directory's name" in reply.failed_requests[0].exception.message


@pytest.mark.parametrize("user", ["dr.who", "a_b-1", "josé", "ann@EXAMPLE.COM", "host$", "a b"])
def test_real_user_names_pass(bench, user):
    assert bench.starts(start(app_submitter=user), replace(CALLER, user=user))


def test_a_token_starts_one_container_whatever_the_clock_does(bench):
    reply = bench.start(start(), start())
    assert len(reply.succeeded_requests) == len(reply.failed_requests) == 1
    bench.authority.forget_application(ATTEMPT.application)
    assert "relaunch the same container" in bench.refusal(start(expiry_timestamp=NOW_MS + 5))

    for bench.now_ms in (NOW_MS + 2000, NOW_MS):
        assert "expired" in bench.refusal(start())
    assert bench.starts(start(2, expiry_timestamp=NOW_MS + 1001))


def test_spent_tokens_are_kept_only_until_they_expire():
    spent = SpentTokens(Store())
    for number in reversed(range(100)):
        spent.add(ContainerId(ATTEMPT, number), expires_ms=number)
    spent.forget_expired(98)
    assert [number for number in range(100) if ContainerId(ATTEMPT, number) in spent] == [98, 99]


def test_a_resync_holds_back_starts_but_not_stops(bench):
    bench.start(start())
    bench.authority.unregistered()
    assert thrown(bench.start, start(2)) == errors.NOT_YET_READY
    assert bench.call("stopContainers", naming(pb.StopRequest, FIRST)).succeeded_requests

    bench.authority.registered(NODE, RM + 1)
    assert bench.starts(start(2, rm_identifier=RM + 1))


def test_a_resync_in_the_middle_of_a_call_fails_only_what_has_not_started(bench, monkeypatch):
    monkeypatch.setattr(bench.authority, "started", lambda *_: bench.authority.unregistered())
    reply = bench.start(start(1), start(2))
    assert [it.id for it in reply.succeeded_requests] == [1]
    [failure] = reply.failed_requests
    assert (failure.container_id.id, "registering again" in failure.exception.message) == (2, True)


def test_a_resync_before_the_first_container_of_a_call_lets_the_client_retry(bench):
    request = Messages(frame(pb.StartRequest(starts=[start()]))[4:])
    next(steps := bench.service.call("startContainers", request, CALLER))
    bench.authority.unregistered()
    assert thrown(finished, steps) == errors.NOT_YET_READY


def test_a_container_key_outlives_one_rollover(bench):
    second, third = MasterKey(12, b"second"), MasterKey(13, b"third")
    for key in (second, second, None):
        bench.authority.roll(key, None)
    assert (bench.authority.container_key, bench.authority.nm_key) == (second, NM_KEY)
    assert bench.starts(start(1)) and bench.starts(start(2, key=second))

    bench.authority.roll(third, None)
    assert thrown(bench.start, start(3)) == errors.INVALID_TOKEN


def test_an_attempt_keeps_the_key_it_last_used_until_its_application_ends(bench):
    authority = bench.authority
    identifier, password = nm_token()
    idle = nm_token(attempt=OTHER_ATTEMPT)
    bench.start(start())

    authority.roll(None, MasterKey(1, b"one"))
    assert authority.identify(idle[0])[1] == idle[1]
    authority.roll(None, MasterKey(2, b"two"))
    assert thrown(authority.identify, idle[0]) == errors.INVALID_TOKEN
    assert authority.identify(identifier) == (CALLER, password)
    assert bench.starts(start(2))

    authority.forget_application(ATTEMPT.application)
    assert thrown(authority.identify, identifier) == errors.INVALID_TOKEN
    assert thrown(bench.start, start(3)) == errors.INVALID_TOKEN


def test_the_algorithm_is_the_sites():
    key = "hadoop.security.secret-manager.key-generator.algorithm"
    for name, size in [("hmacsha256", 32), ("HmacSHA512/224", 28), ("HmacSHA3-384", 48)]:
        authority = Authority(TokenConfig.from_site(Site({key: name})))
        authority.roll(CONTAINER_KEY, NM_KEY)
        authority.registered(NODE, RM)
        assert len(authority.identify(nm_token()[0])[1]) == size


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hadoop.security.secret-manager.key-generator.algorithm", "SHA1"),
        ("hadoop.rpc.protection", "privacy,secrecy"),
        ("hadoop.security.sasl.mechanism", "SCRAM-SHA-256"),
    ],
)
def test_security_that_cannot_be_given_is_refused(key, value):
    with pytest.raises(SettingError, match=key):
        Authority(TokenConfig.from_site(Site({key: value})))


@pytest.mark.parametrize(
    ("method", "kind"),
    [("stopContainers", pb.StopRequest), ("getContainerStatuses", pb.StatusRequest)],
)
def test_only_its_own_application_may_stop_or_see_a_container(bench, method, kind):
    bench.start(start())
    reply = bench.call(method, naming(kind, FIRST), replace(CALLER, attempt=OTHER_ATTEMPT))
    assert "non-application container" in reply.failed_requests[0].exception.message
    assert len(reply.ListFields()) == 1 and not bench.node.stopped

    successor = replace(CALLER, attempt=replace(ATTEMPT, number=2))
    reply = bench.call(method, naming(kind, ContainerId(ATTEMPT, 9), FIRST), successor)
    assert [failure.container_id.id for failure in reply.failed_requests] == [9]
    assert len(reply.ListFields()) == 2

    assert thrown(bench.call, method, kind(container_id=[{}] * (MAX_BATCH + 1))) == YARN


def test_only_done_is_complete(bench):
    bench.start(start())
    for sub_state, states in {
        "SCHEDULED": "NEW LOCALIZING SCHEDULED",
        "RUNNING": "RUNNING KILLING",
        "COMPLETING": "LOCALIZATION_FAILED EXITED_WITH_SUCCESS EXITED_WITH_FAILURE "
        "CONTAINER_CLEANEDUP_AFTER_KILL CONTAINER_RESOURCES_CLEANINGUP",
        "DONE": "DONE",
    }.items():
        for state in states.split():
            message = records_pb2.ContainerStatus()
            records.write_status(message, replace(bench.node.status(FIRST), state=state))
            assert message.container_sub_state == getattr(records_pb2, f"CSS_{sub_state}")
            assert (message.state == records_pb2.C_COMPLETE) == (state == "DONE")


def test_a_fault_in_the_node_fails_one_container_and_tells_the_client_nothing(bench, caplog):
    bench.node.start = lambda *_: {}["a private detail"]
    assert "private" not in bench.refusal(start())
    assert "a private detail" in caplog.text


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ({"scheme": "file", "port": -1, "file": "/a%20b?#"}, "file:///a%20b?#"),
        ({"scheme": "hdfs", "host": "ns1", "port": -1, "file": "//a/./b/../c"}, "hdfs://ns1/a/c"),
        ({"scheme": "hdfs", "host": "::1", "port": 9, "file": "/a"}, "hdfs://[::1]:9/a"),
        ({"scheme": "s3a", "host": "b", "user_info": "id:secret", "file": "/a"}, "s3a://id@b/a"),
        ({"port": 9, "file": "/a"}, ":///a"),
    ],
)
def test_a_url_becomes_a_path_and_no_timestamp_skips_the_check(bench, url, expected):
    bench.start(start(context=with_resource(resource=url)))
    resource = bench.node.started[FIRST][1].resources["lib"]
    assert (resource.url, resource.timestamp, resource.pattern) == (expected, 0, None)


@pytest.mark.parametrize(
    "change", [{"file": "a"}, {"file": "/\0"}, {"scheme": "a/"}, {"host": "a/b"}, {"port": 65536}]
)
def test_a_malformed_url_is_refused(bench, change):
    context = with_resource(resource=FILE["resource"] | change)
    assert "URL of local resource lib" in bench.refusal(start(context=context))


def test_fuzzed_starts_cause_no_fault_and_gain_nothing(caplog):
    context = with_resource() | {"tokens": b"HDTS\0\0\0", "environment": [{"key": "A"}]}
    good = pb.StartRequest(starts=[start(context=context)]).SerializeToString()
    granted = set()
    for data in mutations(Random(4), good, 4000):
        bench = Bench()
        length = bytes([len(data) & 0x7F | 0x80, len(data) >> 7])
        with suppress(JavaError, Malformed):
            finished(bench.service.call("startContainers", Messages(length + data), CALLER))
        granted.update(allocation for allocation, _ in bench.node.started.values())
    assert len(granted) == 1
    assert not [record for record in caplog.records if record.exc_info]
