import re
import subprocess

import pytest
import yaml
from kubernetes_validate import validate
from typer.main import get_command

from paperwake.cli.main import app
from paperwake.shared.messaging.streams import CLASSIFIER_GROUP, NOTIFIER_GROUP, RANKER_GROUP
from paperwake.shared.service_registry import DEFAULT_PORTS, SHARDED_SERVICES
from paperwake.shared.settings import ENV_PREFIX, Settings
from tests.support.deployment import REPOSITORY_ROOT, ContainerEmulator, read_image_variables
from tests.support.system import wait_until

OLDEST_KUBERNETES = "1.30"
OPS_PORT = int(read_image_variables()["PAPERWAKE_OPS_PORT"])


class Manifests:
    def __init__(self, text, shards):
        self.resources = list(yaml.safe_load_all(text))
        self.shards = range(shards)

    def get_resources(self, kind):
        return {
            resource["metadata"]["name"]: resource
            for resource in self.resources
            if resource["kind"] == kind
        }

    def get_pods(self, *kinds):
        specs = {
            name: resource["spec"]
            for kind in kinds
            for name, resource in self.get_resources(kind).items()
        }
        return {
            name: spec.get("jobTemplate", {"spec": spec})["spec"]["template"]
            for name, spec in specs.items()
        }

    def select_pods(self, labels):
        pods = self.get_pods("Deployment", "StatefulSet", "CronJob")
        return [n for n, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()]

    def get_variables(self, pod):
        """Resolve the environment as the kubelet does. A secret's value is its key in brackets."""
        environment = read_image_variables()
        for source in get_container(pod).get("envFrom", []):
            environment |= self.get_resources("ConfigMap")[source["configMapRef"]["name"]]["data"]
        for variable in get_container(pod)["env"]:
            source = variable.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                value = f"<{secret['key']}>"
            elif field := source.get("fieldRef"):
                value = pod["metadata"]["labels"][field["fieldPath"].split("'")[1]]
            else:
                value = re.sub(r"\$\((\w+)\)", lambda name: environment[name[1]], variable["value"])
            environment[variable["name"]] = value
        return environment


def get_container(pod):
    (container,) = pod["spec"]["containers"]
    return container


@pytest.fixture(scope="module", params=[("base", 1), ("two-shards", 2)], ids=lambda param: param[0])
def manifests(request, tools):
    overlay, shards = request.param
    command = [tools / "kustomize", "build", REPOSITORY_ROOT / "deploy" / overlay]
    return Manifests(subprocess.check_output(command, text=True), shards)


def test_manifests_match_the_schemas_and_contain_no_secret(manifests):
    for resource in manifests.resources:
        if not resource["apiVersion"].startswith("keda.sh/"):  # no schema for these is available
            validate(resource, OLDEST_KUBERNETES, strict=True)
        assert resource["kind"] != "Secret"
        assert resource["kind"] == "Namespace" or resource["metadata"]["namespace"] == "paperwake"


def test_each_service_runs_on_its_port_with_probes_and_a_budget(manifests):
    expected = {name: (name, "0") for name in DEFAULT_PORTS if name not in SHARDED_SERVICES}
    expected |= {
        f"{name}-{n}": (name, str(n)) for name in SHARDED_SERVICES for n in manifests.shards
    }
    pods = manifests.get_pods("Deployment")
    assert pods.keys() == expected.keys()
    for name, (service, shard) in expected.items():
        container = get_container(pods[name])
        assert container["args"] == ["serve", service]
        assert manifests.get_variables(pods[name]).get("PAPERWAKE_SHARD", "0") == shard
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe, path in ("livenessProbe", "/livez"), ("readinessProbe", "/readyz"):
            assert container[probe]["httpGet"]["path"] == path
            assert ports[container[probe]["httpGet"]["port"]] == OPS_PORT
        assert pods[name]["metadata"]["annotations"]["prometheus.io/port"] == str(OPS_PORT)
        selector = manifests.get_resources("Deployment")[name]["spec"]["selector"]["matchLabels"]
        assert manifests.select_pods(selector) == [name]
        if DEFAULT_PORTS[service]:
            service_spec = manifests.get_resources("Service")[name]["spec"]
            assert [port["port"] for port in service_spec["ports"]] == [DEFAULT_PORTS[service]]
            assert DEFAULT_PORTS[service] in ports.values()
            assert (service_spec.get("clusterIP") == "None") == ("grpc" in ports)
            budget = manifests.get_resources("PodDisruptionBudget")[name]["spec"]["selector"][
                "matchLabels"
            ]
            assert (
                manifests.select_pods(service_spec["selector"])
                == manifests.select_pods(budget)
                == [name]
            )


def test_variables_are_settings_and_addresses_lead_through_the_policy_to_services(manifests):
    settings = {ENV_PREFIX + name.upper() for name in Settings.model_fields}
    endpoints = {
        (n, s["spec"]["ports"][0]["port"]) for n, s in manifests.get_resources("Service").items()
    }
    (rule,) = manifests.get_resources("NetworkPolicy")["within"]["spec"]["ingress"]
    allowed = {n for p in rule["ports"] for n in range(p["port"], p.get("endPort", p["port"]) + 1)}
    members = manifests.select_pods(rule["from"][0]["podSelector"]["matchLabels"])
    called_endpoints = set()
    for name, pod in manifests.get_pods("Deployment", "CronJob").items():
        variables = manifests.get_variables(pod)
        assert {variable for variable in variables if variable.startswith(ENV_PREFIX)} <= settings
        assert name in members
        for shard in manifests.shards:
            values = " ".join(variables.values()).replace("{shard}", str(shard))
            called_endpoints |= {
                (host, int(n)) for host, n in re.findall(r"([\w-]+):(\d{4})\b", values)
            }
    assert called_endpoints == {
        endpoint for endpoint in endpoints if endpoint[0] not in ("portal", "classifier")
    }
    assert {port for _, port in called_endpoints} <= allowed
    assert {host for host, _ in called_endpoints} <= set(members)


def test_a_secret_is_given_only_to_pods_that_need_it(manifests):
    pods = manifests.get_pods("Deployment", "CronJob")

    def find_pods_with(variable):
        return {name for name, pod in pods.items() if variable in manifests.get_variables(pod)}

    assert find_pods_with("PAPERWAKE_API_KEY") == {"gateway", "harvester", "train"}
    assert find_pods_with("PAPERWAKE_SMTP_URL") == {"notifier"}
    assert find_pods_with("PAPERWAKE_SECRET") == manifests.get_resources("Deployment").keys()
    assert find_pods_with("PAPERWAKE_REDIS_URL") == pods.keys() - {"train"}


def test_every_pod_is_confined_and_limited(manifests):
    for pod in manifests.get_pods("Deployment", "StatefulSet", "CronJob").values():
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert get_container(pod)["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert get_container(pod)["resources"]["limits"].keys() == {"cpu", "memory"}


def test_keda_watches_the_group_of_the_service_that_it_scales(manifests):
    groups = {"classifier": CLASSIFIER_GROUP, "notifier": NOTIFIER_GROUP}
    groups |= {f"ranker-{n}": RANKER_GROUP.get_shard_group(n) for n in manifests.shards}
    expected = {name: (group.stream, group.name) for name, group in groups.items()}
    watched = {}
    for scaled in manifests.get_resources("ScaledObject").values():
        (trigger,) = scaled["spec"]["triggers"]
        target = scaled["spec"]["scaleTargetRef"]["name"]
        watched[target] = trigger["metadata"]["stream"], trigger["metadata"]["consumerGroup"]
        assert trigger["authenticationRef"]["name"] in manifests.get_resources(
            "TriggerAuthentication"
        )
        assert "replicas" not in manifests.get_resources("Deployment")[target]["spec"]
    assert watched == expected


@pytest.mark.parametrize("manifests", [("base", 1)], indirect=True, ids=["base"])
def test_the_jobs_commands_exist_and_a_backup_is_taken_of_its_redis(manifests, tools, tmp_path):
    pods = manifests.get_pods("StatefulSet", "CronJob")
    (training,) = get_container(pods["train"])["args"]
    assert training in get_command(app).commands
    redis = get_container(pods["redis"])
    services = {
        name: {"image": "", "environment": manifests.get_variables(pods[name])}
        for name in ("redis", "backup")
    }
    services["redis"]["command"] = redis["command"]
    services["redis"]["healthcheck"] = {
        "test": ["CMD", *redis["readinessProbe"]["exec"]["command"]]
    }
    containers = ContainerEmulator(services, tools, tmp_path)
    try:
        containers.start_container("redis")
        wait_until(lambda: containers.is_healthy("redis"))
        for group in CLASSIFIER_GROUP, RANKER_GROUP, NOTIFIER_GROUP:
            create = "XGROUP", "CREATE", group.stream, group.name, 0, "MKSTREAM"
            containers.run_command("redis", "redis-cli", "-h", "127.0.0.1", *create)
        containers.run_command("backup", *get_container(pods["backup"])["command"])
    finally:
        containers.stop_containers()
    assert len(list((tmp_path / "backup").glob("???.backup"))) == 1


def test_the_gateway_is_told_the_size_of_the_redis_volume(manifests):
    (claim,) = manifests.get_resources("StatefulSet")["redis"]["spec"]["volumeClaimTemplates"]
    claim_size = claim["spec"]["resources"]["requests"]["storage"] + "B"
    declared_size = manifests.get_variables(manifests.get_pods("Deployment")["gateway"])[
        "PAPERWAKE_REDIS_DISK_SIZE"
    ]
    claim_bytes, declared_bytes = (
        Settings(redis_disk_size=size).redis_disk_size for size in (claim_size, declared_size)
    )
    assert 0.8 * claim_bytes <= declared_bytes <= 0.93 * claim_bytes
