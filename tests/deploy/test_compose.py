import importlib
import json
import re
from functools import partial

import httpx
import pytest

from paperwake.shared.service_registry import SERVICE_NAMES
from paperwake.shared.settings import ENV_PREFIX, Settings
from tests.support.deployment import REPOSITORY_ROOT, ContainerEmulator, read_image_variables
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import wait_until


@pytest.mark.parametrize("secret", ["REDIS_PASSWORD", "PAPERWAKE_API_KEY", "PAPERWAKE_SECRET"])
def test_no_secret_has_a_default(read_compose_file, tmp_path, secret):
    file = tmp_path / ".env"
    assert file.stat().st_mode & 0o077 == 0
    file.write_text(file.read_text().replace(secret, "OTHER"))
    with pytest.raises(ValueError, match=secret):
        read_compose_file()


def test_every_service_can_be_scaled_and_only_loopback_is_published(read_compose_file):
    services = read_compose_file()
    settings = {ENV_PREFIX + name.upper() for name in Settings.model_fields}
    for name in SERVICE_NAMES:
        assert services[name]["command"] == ["serve", name]
        assert not {"ports", "container_name"} & services[name].keys()
        variables = read_image_variables() | services[name]["environment"]
        assert {variable for variable in variables if variable.startswith(ENV_PREFIX)} <= settings
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {port["target"] for port in ports} == {7700, 7701, 8025}


def test_the_compose_commands_deliver_a_pushed_paper_by_mail(read_compose_file, tools, tmp_path):
    with (tmp_path / ".env").open("a") as file:
        file.write("PAPERWAKE_ENCODER=none\n")
    services = read_compose_file()
    containers = ContainerEmulator(services, tools, tmp_path)
    started = sorted(services.keys() - {"cli"})
    cli = partial(containers.run_command, "cli")
    paper = make_relevant_paper(SAMPLE_AUTHOR_IDS[0], "composed")
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, SAMPLE_PAPERS)))
    (tmp_path / "authors.csv").write_text(
        f"author,email\n{SAMPLE_AUTHOR_IDS[0]},reader@example.org\n"
    )
    proxy = containers.hosts["proxy"]
    mailbox = containers.hosts["mailbox"]
    key = services["gateway"]["environment"]["PAPERWAKE_API_KEY"]
    assert not any(map(containers.is_healthy, started))
    try:
        for name in started:
            containers.start_container(name)
        for name in started:
            wait_until(partial(containers.is_healthy, name))
        cli("import", tmp_path / "old.jsonl")
        cli("subscribe", tmp_path / "authors.csv")
        with httpx.Client(trust_env=False, timeout=60) as http:
            headers = {"Authorization": f"Bearer {key}"}
            pushed = http.post(f"http://{proxy}:7701/v1/papers", json=paper, headers=headers)
            assert pushed.is_success
            cli("digest", "--now")
            mail = http.get(f"http://{mailbox}:8025/api/v1/message/latest").json()
        assert mail["To"][0]["Address"] == "reader@example.org"
        assert paper["title"] in mail["Text"]
        assert "is this system's portal" in cli("doctor")
    finally:
        containers.stop_containers()


@pytest.mark.parametrize("name", ["gateway", "cli"])
def test_the_free_space_of_the_redis_volume_can_be_measured(read_compose_file, name):
    services = read_compose_file()
    (mount,) = services[name]["volumes"]
    assert mount["source"] == services["redis"]["volumes"][0]["source"]
    assert mount["target"] == services[name]["environment"]["PAPERWAKE_REDIS_DIR"]
    assert mount["read_only"]


def test_the_dockerfile_imports_only_names_that_exist():
    imports = re.findall(
        r"from (paperwake\S+) import (\w+)", (REPOSITORY_ROOT / "Dockerfile").read_text()
    )
    assert imports
    for module_name, attribute in imports:
        assert hasattr(importlib.import_module(module_name), attribute)
