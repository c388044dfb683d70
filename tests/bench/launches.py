"""Measures of starting containers: bare ones, and ones with the files of a Spark executor."""

import contextlib
import copy
import itertools
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import psutil

from tests.bench.crowds import BUSY, CROWD, HEARTBEAT_MS, ROOMY, Relay
from tests.bench.results import Result, percentile_99
from tests.bench.rig import KINDS, in_turns
from tests.cluster.support import spark
from tests.cluster.support.driver import Driver, context
from tests.cluster.support.nodes import SkerryNode

VARIABLES = 100
CONF_FILES = 25
SHAPED_CROWD = 200
STATUS_MS = 250


def spark_shape(rig):
    """What an executor is given where `spark.yarn.jars` names Spark's own jars."""
    driver = rig.driver
    jars = sorted((spark.home() / "jars").iterdir())
    names = {f"__spark_libs__/{jar.name}": jar for jar in jars} | {"__app__.jar": jars[0]}
    resources = {
        name: driver.resource(jar.as_uri(), visibility="PRIVATE") for name, jar in names.items()
    }
    with zipfile.ZipFile(conf := rig.directory / "__spark_conf__.zip", "w") as archive:
        for number in range(CONF_FILES):
            archive.writestr(f"__hadoop_conf__/{number}.xml", "<configuration/>")
    resources["__spark_conf__"] = driver.resource(conf.as_uri(), "ARCHIVE", "PRIVATE")
    return {
        "resources": resources,
        "env": {f"VARIABLE_{n}": f"{{{{PWD}}}}/value<CPS>{n}" for n in range(VARIABLES)},
    }


def launch(rig):
    result = _launches(rig, "Start request to first instruction", Fraction(1, 10), 40, 20, {})
    return [
        result,
        replace(result, title=f"{result.title}, 99th percentile", summary=percentile_99),
    ]


def executors(rig):
    shape = spark_shape(rig)
    title = f"Launch with Spark's {len(shape['resources'])} cached files"
    return [_launches(rig, title, Fraction(1, 15), 15, 7, shape)]


def _launches(rig, title, target, warm_up, per_round, shape):
    result = Result(title, "ms", target)
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(rig.node(kind)) for kind in KINDS]
        rig.driver.wait_running(*nodes)
        sides = [(node, stack.enter_context(rig.driver.application(node.id))) for node in nodes]

        for count, recorded in [(warm_up, False), *[(per_round, True)] * rig.rounds]:
            granted = {node: app.allocate_many(count, memory=128) for node, app in sides}
            for node, app in in_turns(sides, count):
                seconds = _launch_time(node, app, granted[node].pop(), shape)
                if recorded:
                    result.add(node.name, seconds * 1000)
    return result


def _launch_time(node, app, container, shape):
    # Escaped, so that it is the command that reads the clock and not the launch script.
    requested = app.launch(container, r"echo \$EPOCHREALTIME > <LOG_DIR>/began", **shape)
    # Keep the client quiet during the launch, and let the node finish before the next.
    time.sleep(0.3)
    assert app.wait(container)["exit_status"] == 0
    time.sleep(0.1)
    return float((node.log_dir / app.id / container.id / "began").read_text()) - requested


def storms(rig):
    """skerry alone: one start call for a crowd, while a second client asks for a status.

    A container for each core is already busy.
    """
    results = []
    with Driver(rig.directory / "asker", rig.resource_manager) as asker:
        for count, kind, shape in [
            (CROWD, "bare", {}),
            (SHAPED_CROWD, "Spark-shaped", spark_shape(rig)),
        ]:
            during = f"while {count:,} {kind} containers start"
            beats = Result(f"Longest heartbeat interval {during}", "ms", Fraction(2), "Asked for")
            calls = Result(f"Slowest status call {during}", "ms", Fraction(1), "Allowed")
            for _ in range(rig.rounds):
                interval, slowest = _storm(rig, asker, count, shape)
                beats.add("skerry", interval * 1000)
                beats.add("asked", HEARTBEAT_MS)
                calls.add("skerry", slowest * 1000)
                calls.add("allowed", STATUS_MS)
            results += [beats, calls]
    return results


def _storm(rig, asker, count, shape):
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(contextlib.closing(Relay(rig.resource_manager.tracker_address)))
        settings = ROOMY | {"yarn.resourcemanager.resource-tracker.address": relay.address}
        rig.driver.wait_running(node := stack.enter_context(rig.node(SkerryNode, settings)))
        app = stack.enter_context(rig.driver.application(node.id))
        witness = app.spawn("exec sleep 3600", memory=128, **shape)
        app.wait_until_seen(witness, substate="RUNNING")
        containers = app.allocate_many(count, memory=128)
        for _ in range(psutil.cpu_count()):
            app.spawn(BUSY, memory=128)
        (second := copy.copy(app)).driver = asker

        def ask():
            began = time.monotonic()
            second.seen(witness)
            return time.monotonic() - began

        def start():
            starts = [(it.token, context("true", **shape)) for it in containers]
            assert app.start(*starts)["failed"] == {}
            assert [app.wait(it)["exit_status"] for it in containers] == [0] * count

        for _ in range(30):  # The client's first calls load its classes.
            ask()
        first, slowest = len(relay.beats) - 1, 0
        storm = stack.enter_context(ThreadPoolExecutor(1)).submit(start)
        while not storm.done():
            slowest = max(slowest, ask())
            time.sleep(0.1)
        storm.result()
        return max(b - a for a, b in itertools.pairwise(relay.beats[first:])), slowest
