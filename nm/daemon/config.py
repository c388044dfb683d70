"""The daemon's settings as one tree, parsed once. The doctor builds the same tree."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from executor.backends import EXECUTOR
from executor.errors import SettingError, SkerryError
from executor.gpus import settings as gpu_settings
from executor.interface import Executor
from executor.lifecycle.settings import LifecycleConfig
from executor.settings import Site
from executor.units import MB
from nm.config import unsupported
from nm.config.addresses import NODE, Address, listen_address, node_name, tracker_addresses
from nm.config.capacity import find_offered_gpus, with_gpus
from nm.config.disks import DiskConfig, QuotaConfig
from nm.config.health import HealthConfig
from nm.config.labels import Source, attribute_source, label_source
from nm.config.launch import NICENESS_WITHOUT_CGROUPS, PRIORITY, LaunchPolicy
from nm.config.node import NodeConfig
from nm.control.access import Callers
from nm.core.localization.downloads import DownloadConfig
from nm.core.logs.retention import AGGREGATION
from nm.core.services import NAMES
from nm.daemon.logging_setup import check_logging
from nm.history.config import HistoryConfig
from nm.metrics.container_beans import BeanConfig
from nm.model import Attributes, Label
from nm.security.access.policy import ServicePolicy
from nm.security.kerberos import identity as kerberos
from nm.security.tls.context import web_context
from nm.web.access import Rules
from nm.web.authentication import Authentication
from nm.web.config import Isolation, WebConfig
from nm.wire.authority import TokenConfig
from nm.wire.sasl.client import Mutual
from nm.wire.server import RpcLimits

if TYPE_CHECKING:
    from nm.aggregation.settings import AggregationConfig
    from nm.services.plans import ServicesConfig

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class DaemonConfig:
    """One branch for each part. None is a part that is switched off, and is not imported."""

    site: Site
    """Only for showing it, at /conf."""
    name: str
    address: Address
    node: NodeConfig
    launch: LaunchPolicy
    lifecycle: LifecycleConfig
    disks: DiskConfig
    quotas: QuotaConfig
    health: HealthConfig
    label: Source[Label] | None
    attributes: Source[Attributes] | None
    downloads: DownloadConfig
    services: "ServicesConfig | None"
    aggregation: "AggregationConfig | None"
    history: HistoryConfig
    beans: BeanConfig | None
    trackers: tuple[Address, ...]
    rpc: RpcLimits
    tokens: TokenConfig
    web: WebConfig
    isolation: Isolation | None
    warnings: tuple[str, ...]

    # Only making these shows that their settings, keys and files will do. None is started yet.
    executor: Executor
    kerberos: Mutual | None
    rpc_policy: ServicePolicy | None
    callers: Callers
    web_rules: Rules
    web_authentication: Authentication
    web_tls: ssl.SSLContext | None


def read_config(site: Site) -> DaemonConfig:
    """Blocks, and changes nothing on the host. The SettingError has a line for each fault."""
    faults: list[str] = []

    def branch(read: Callable[..., T], *needed: Any) -> T:
        """After a fault the tree is never returned, so the None that stands in is never seen."""
        try:
            if None not in needed:
                return read(site, *needed)
        except SkerryError as error:
            faults.extend(str(error).splitlines())
        return cast(T, None)

    faults.extend(branch(unsupported.refusals) or ())
    branch(check_logging)
    name, node = branch(node_name), branch(_node)
    executor = branch(_executor, node)
    config = DaemonConfig(
        site=site,
        name=name,
        address=branch(lambda site: listen_address(NODE, site)),
        node=node,
        launch=branch(_launch),
        lifecycle=branch(LifecycleConfig.from_site),
        disks=branch(DiskConfig.from_site),
        quotas=branch(QuotaConfig.from_site),
        health=branch(HealthConfig.from_site),
        label=branch(label_source),
        attributes=branch(attribute_source),
        downloads=branch(DownloadConfig.from_site),
        services=branch(read_services, node),
        aggregation=branch(_aggregation),
        history=branch(HistoryConfig.from_site),
        beans=branch(BeanConfig.from_site),
        trackers=branch(lambda site: tuple(tracker_addresses(site))),
        rpc=branch(RpcLimits.from_site),
        tokens=branch(TokenConfig.from_site),
        web=branch(WebConfig.from_site),
        isolation=branch(Isolation.from_site, executor, node and node.capacity),
        warnings=branch(lambda site: tuple(unsupported.warnings(site))),
        executor=executor,
        kerberos=branch(lambda site: Mutual(site) if kerberos.enabled(site) else None),
        rpc_policy=branch(ServicePolicy.from_site),
        callers=branch(Callers),
        web_rules=branch(Rules),
        web_authentication=branch(Authentication, name),
        web_tls=branch(web_context),
    )
    branch(_refuse_shared_port, config.address, config.web)
    if faults:
        raise SettingError("\n".join(dict.fromkeys(faults)))
    return config


def _node(site: Site) -> NodeConfig:
    node = NodeConfig.from_site(site)
    if not gpu_settings.is_enabled(site):
        return node
    gpus = find_offered_gpus(site, isolated=EXECUTOR.read(site).capabilities().gpus)
    return replace(node, gpus=gpus, capacity=with_gpus(node.capacity, len(gpus)))


def _launch(site: Site) -> LaunchPolicy:
    """Without cgroups, only niceness keeps the daemon ahead of its jobs' threads."""
    policy = LaunchPolicy.from_site(site)
    if PRIORITY.is_set(site) or EXECUTOR.read(site).capabilities().cgroups:
        return policy
    return replace(policy, priority=NICENESS_WITHOUT_CGROUPS)


def _executor(site: Site, node: NodeConfig) -> Executor:
    executor = EXECUTOR.read(site)(site, node.layout)
    executor.claim_node(memory_bytes=node.capacity.memory_mb * MB, vcores=node.capacity.vcores)
    if node.gpus is not None:
        executor.claim_gpus(node.gpus)
    return executor


def read_services(site: Site, node: NodeConfig) -> "ServicesConfig | None":
    # With recovery, the store may hold the data of a service that is no longer wanted.
    if not NAMES.read(site) and not node.recovery_dir:
        return None
    from nm.services.plans import ServicesConfig

    return ServicesConfig.from_site(site, node)


def _aggregation(site: Site) -> "AggregationConfig | None":
    if not AGGREGATION.read(site):
        return None
    from nm.aggregation.settings import AggregationConfig

    return AggregationConfig.from_site(site)


def _refuse_shared_port(_: Site, rpc: Address, web: WebConfig) -> None:
    if rpc.port and rpc.overlaps(web.address):
        raise SettingError(f"{NODE.key} and {web.address_key} share port {rpc.port}: change one")
