"""Sites in the shapes that vendors' tools and people write: which start, and with what warnings."""

import logging

import pytest

from executor import backends
from executor.backends.default import DefaultExecutor
from executor.errors import SettingError
from nm.config.site import load_site
from nm.daemon.config import read_config
from nm.host.doctor import settings
from nm.host.doctor.findings import Level

NODE = "yarn.nodemanager."
CLASSES = "org.apache.hadoop.yarn.server.nodemanager."
LINUX = {NODE + "container-executor.class": CLASSES + "LinuxContainerExecutor"}
HANDLER = NODE + "linux-container-executor.resources-handler.class"
RUNTIMES = NODE + "runtime.linux.allowed-runtimes"
SANDBOX = NODE + "runtime.linux.sandbox-mode"


@pytest.fixture
def start(caplog):
    """Read a site as the daemon does, and check that the doctor gives the same verdict."""

    def start(values):
        values = {NODE + "hostname": "localhost"} | values
        passes = all(it.level is not Level.FAULT for it in settings.values(load_site(None, values)))
        caplog.clear()
        try:
            with caplog.at_level(logging.WARNING):
                config = read_config(load_site(None, values))
        except SettingError:
            assert not passes
            raise
        assert passes
        return config, "\n".join([*caplog.messages, *config.warnings])

    return start


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (NODE + "resource.percentage-physical-cpu-limit", "80"),
        (NODE + "resource.memory.enabled", "true"),
        (NODE + "resource.cpu.enabled", "TRUE"),
        (NODE + "resource.disk.enabled", "true"),
        (NODE + "linux-container-executor.cgroups.strict-resource-usage", "true"),
        (RUNTIMES, "default,docker"),
        (HANDLER, CLASSES + "util.CgroupsLCEResourcesHandler"),
    ],
)
def test_what_hadoops_default_executor_ignores_is_a_warning(start, key, value):
    assert f"{key} is {value!r}, which the default executor does not" in start({key: value})[1]
    assert start(LINUX | {key: value})[1] == ""


@pytest.mark.parametrize(
    "values",
    [
        {NODE + "resource-plugins": "yarn.io/fpga"},
        {NODE + "pluggable-device-framework.enabled": "true"},
        {NODE + "resource.network.enabled": "true"},
        {NODE + "network-tagging-handler.enabled": "true"},
        {HANDLER: "com.example.Limits"},
        {NODE + "runtime.linux.type": "runc"},
        {RUNTIMES: "default,jail"},
        {RUNTIMES: "runc"},
        {SANDBOX: "enforcing", RUNTIMES: "default,javasandbox"},
    ],
)
def test_what_only_hadoops_linux_executor_enforces_is_refused_only_there(start, values):
    key = next(iter(values))
    assert key in start(values)[1]
    with pytest.raises(SettingError, match=key):
        start(LINUX | values)


@pytest.mark.parametrize(
    ("key", "value"),
    [(SANDBOX, "enforcing"), (RUNTIMES, "default,docker,runc"), (RUNTIMES, "default,javasandbox")],
)
def test_a_runtime_that_no_job_is_forced_into_is_a_warning(start, key, value):
    assert key in start(LINUX | {key: value})[1]


@pytest.mark.parametrize(
    ("key", "asks", "harmless"),
    [
        ("hadoop.security.saslproperties.resolver.class", "com.example.ByAddress", " "),
        (NODE + "amrmproxy.enabled", "True", "0"),
        (NODE + "elastic-memory-control.enabled", "true", "no"),
        (NODE + "numa-awareness.enabled", "true", "false"),
        ("skerry.pids.max", "100", "0"),
        ("skerry.cpu.pinning", "cores", "none"),
        ("skerry.io.write-bps", "10M", ""),
        ("skerry.linux.private-tmp", "true", "false"),
        ("skerry.sandbox", "standard", "off"),
    ],
)
def test_what_would_be_enforced_and_is_not_is_refused(start, key, asks, harmless):
    start({key: harmless})
    with pytest.raises(SettingError, match=key):
        start({key: asks})


@pytest.mark.parametrize(
    "key",
    [
        "yarn.acl.enable",
        "hadoop.security.authorization",
        "hadoop.security.instrumentation.requires.admin",
        "yarn.webapp.filter-entity-list-by-user",
    ],
)
def test_a_protection_is_refused_only_if_it_was_plainly_meant_to_be_on(start, key):
    for value in "0", "no", "Off", "flase", "{{acls}}":
        assert f"{key} is {value!r}, which is read as 'false'" in start({key: value})[1]
    assert start({key: " "})[1] == ""
    for value in "1", "yes", "ON", "ture", '"true"', "true;":
        with pytest.raises(SettingError, match=f"{key}.*leaves a protection off"):
            start({key: value})


def test_jobs_do_not_share_an_account_where_separate_ones_were_plainly_meant(start):
    key = NODE + "linux-container-executor.nonsecure-mode.limit-users"
    assert f"{key} is 'yes', which is read as 'true'" in start(LINUX | {key: "yes"})[1]
    for value in "0", "no", "flase":
        with pytest.raises(SettingError, match=f"{key}.*leaves a protection off"):
            start(LINUX | {key: value})


def test_tls_that_was_plainly_meant_is_refused(start):
    assert start({"yarn.http.policy": "HTTP"})[0].web_tls is None
    with pytest.raises(SettingError, match="write HTTP_ONLY or HTTPS_ONLY"):
        start({"yarn.http.policy": "HTTPS"})


@pytest.mark.parametrize(
    ("key", "value", "look", "expected"),
    [
        ("pmem-check-enabled", "0", lambda it: it.launch.pmem_kills, True),
        ("vmem-check-enabled", "0", lambda it: it.launch.vmem_kills, False),
        ("container-monitor.interval-ms", "-1", lambda it: it.launch.pmem_kills, False),
        ("resource-monitor.interval-ms", "0", lambda it: it.node.node_interval, 3),
        ("log.retain-seconds", "-1", lambda it: it.node.log_retention, 0),
        ("localizer.cache.target-size-mb", "-1", lambda it: it.disks.cache_bytes, 0),
        (
            "container-executor.os.sched.priority.adjustment",
            "20",
            lambda it: it.launch.priority,
            19,
        ),
        ("admin-env", "A=1,2,B=x=y", lambda it: it.launch.admin, {"A": "1", "B": "x=y"}),
        ("env-whitelist", "PATH,A B", lambda it: list(it.launch.inherited), ["PATH"]),
    ],
)
def test_a_doubtful_value_means_what_it_does_in_hadoop_and_is_warned_of_once(
    start, key, value, look, expected
):
    config, warnings = start({NODE + key: value})
    assert look(config) == expected
    assert warnings.count(f"{key} is {value!r}, which") == 1


def test_jobs_are_nicer_than_the_daemon_only_where_no_cgroup_or_site_decides(start):
    zero = {NODE + "container-executor.os.sched.priority.adjustment": "0"}
    assert [start(site)[0].launch.priority for site in ({}, zero, LINUX)] == [5, 0, 0]


def test_jobs_are_nicer_under_a_sites_own_executor_without_cgroups_too(start, monkeypatch):
    monkeypatch.setattr(backends, "find_executor", lambda _: type("Own", (DefaultExecutor,), {}))
    assert start({})[0].launch.priority == 5


def test_skerrys_own_keys_have_no_fallback(start):
    with pytest.raises(SettingError, match="write true or false"):
        start(LINUX | {"skerry.memory.group-kill": "0"})


def test_other_spellings_that_hadoop_takes(start):
    config, warnings = start(
        {
            "yarn.resourcemanager.resource-tracker.address": "http://localhost:8025/",
            NODE + "node-labels.provider": CLASSES + "nodelabels.ConfigurationNodeLabelsProvider",
            NODE + "delete.debug-delay-sec": "0x10",
            "yarn.resourcemanager.connect.max-wait.ms": str(2**63 - 1),
        }
    )
    assert (config.trackers, config.node.delete_delay) == ((("localhost", 8025),), 16)
    assert (config.label.script, warnings) == ((), "")


def test_a_site_in_the_shape_of_ambaris_starts(start):
    config, warnings = start(
        {
            NODE + "container-executor.class": CLASSES + "DefaultContainerExecutor",
            NODE + "aux-services": "mapreduce_shuffle,timeline_collector",
            NODE + "linux-container-executor.cgroups.hierarchy": "/yarn",
            NODE + "linux-container-executor.cgroups.mount-path": "/cgroup",
            NODE + "resource.percentage-physical-cpu-limit": "80",
            NODE + "resource-plugins": "",
            NODE + "runtime.linux.docker.capabilities": "\n  CHOWN,KILL,\n  SETUID\n",
            RUNTIMES: "default,docker",
            "yarn.log-aggregation-enable": "true",
            "yarn.log.server.url": "http://${history.host}:19888/jobhistory/logs",
            "yarn.timeline-service.version": "2.0f",
        }
    )
    assert [plan.name for plan in config.services.plans] == ["mapreduce_shuffle"]
    assert len(warnings.splitlines()) == 4
