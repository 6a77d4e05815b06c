import ssl
import subprocess
import time

import pytest
import redis as redis_library
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from paperwake.cli.doctor.public_url import check_public_url
from paperwake.cli.doctor.runner import run_checks
from paperwake.cli.local.ports import find_free_port
from paperwake.cli.local.redis_server import prepare_redis_command
from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.migrations.startup_checks import CURRENT_SCHEMA_VERSION
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import connect_redis
from paperwake.shared.settings import Settings
from tests.support.cluster import run_redis_cluster
from tests.support.mail_server import FakeSmtpServer
from tests.support.system import build_environment, run_cli, run_system, wait_until

PASSWORD = "hunter2"


@pytest.fixture
def server(tmp_path):
    """A correctly configured Redis that no service uses."""
    port = find_free_port()
    process = subprocess.Popen(prepare_redis_command(tmp_path / "redis", port, PASSWORD))
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}"
    client = redis_library.Redis.from_url(url)
    client.url = url
    try:
        wait_until(client.ping)
        client.set(keys.SCHEMA_VERSION, CURRENT_SCHEMA_VERSION)
        client.xgroup_create(keys.CHANGES, "ranker", mkstream=True)
        yield client
    finally:
        process.kill()
        process.wait()


async def get_finding_text(server, component, expected_status="FAULT", **settings):
    findings = await run_checks(Settings(**{"redis_url": server.url, "encoder": "none"} | settings))
    assert PASSWORD not in str(findings)
    return " ".join(
        f.message for f in findings if (f.component, f.status) == (component, expected_status)
    )


def test_a_new_local_system_is_healthy_and_no_secret_is_shown(tmp_path):
    with run_system(tmp_path, smtp_url="") as system:
        output = system.run_cli("doctor").stdout
        variables = system.data_directory.read_variables()
        assert not list(system.redis.scan_iter(keys.get_one_time_token_key("*")))
    assert "is this system's portal" in output
    assert "caught and not sent" in output
    assert not list(system.data_directory.mailbox_directory.glob("new/*"))
    password = variables["PAPERWAKE_REDIS_URL"].split(":")[2].partition("@")[0]
    for secret in password, variables["PAPERWAKE_SECRET"], variables["PAPERWAKE_API_KEY"]:
        assert secret not in output


def test_a_fault_fails_the_command_and_the_other_checks_still_run(tmp_path):
    env = build_environment(
        redis_url=f"redis://:{PASSWORD}@127.0.0.1:{find_free_port()}",
        smtp_url=f"smtp://127.0.0.1:{find_free_port()}",
        data=tmp_path,
    )
    result = run_cli(
        "doctor", env=env | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}, status=1
    )
    for remedy in "correct PAPERWAKE_REDIS_URL", "PAPERWAKE_ENCODER=none", "Nothing listens":
        assert remedy in result.stdout
    assert PASSWORD not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("CONFIG SET maxmemory-policy allkeys-lru", "set it to noeviction"),
        ("CONFIG SET appendonly no", "set appendonly yes"),
        ("CONFIG SET appendfsync everysec", "set it to always"),
        ("CONFIG SET maxmemory 500kb", "give it more memory"),
        ("CONFIG SET requirepass other", "correct the password"),
        ("ACL SETUSER default nopass", "set requirepass"),
        (f"SET {keys.SCHEMA_VERSION} 99", "run the release that wrote it"),
        (f"SET {keys.SCHEMA_VERSION} restoring", "run it again"),
        (f"DEL {keys.SCHEMA_VERSION}", "No service has used it"),
    ],
)
async def test_a_misconfigured_redis_is_reported(server, command, expected_text):
    assert not await get_finding_text(server, "Redis")
    server.execute_command(*command.split())
    assert expected_text in await get_finding_text(server, "Redis")


async def test_a_redis_that_hides_its_settings_is_no_fault(server):
    server.execute_command("ACL", "SETUSER", "default", "-config", "-acl")
    assert not await get_finding_text(server, "Redis")
    assert "appendfsync" in await get_finding_text(server, "Redis", "note")


async def test_one_misconfigured_server_of_a_cluster_is_found(tmp_path):
    with run_redis_cluster(tmp_path) as cluster:
        cluster.get_nodes_for_key(keys.SCHEMA_VERSION)[0].redis.set(
            keys.SCHEMA_VERSION, CURRENT_SCHEMA_VERSION
        )
        cluster.get_nodes_for_key(keys.CHANGES)[0].redis.xgroup_create(
            keys.CHANGES, "ranker", mkstream=True
        )
        assert not await get_finding_text(cluster, "Redis")
        cluster.nodes[2].redis.config_set("appendfsync", "no")
        assert "set it to always" in await get_finding_text(cluster, "Redis")


async def test_missing_services_and_an_unbuilt_or_old_model(server):
    loading = Heartbeat(service="profiler", timestamp=time.time() + 600)
    ready = Heartbeat(service="portal", timestamp=loading.timestamp, is_ready=True)
    for heartbeat in loading, ready:
        server.hset(keys.HEARTBEATS, heartbeat.service, heartbeat.SerializeToString())
    missing = await get_finding_text(server, "Services")
    assert "profiler" in missing
    assert "portal" not in missing
    assert "0 of 1 profiler" in await get_finding_text(server, "Model")
    assert "ranker-1" not in missing
    server.hset(keys.VERSIONS, "shards", 2)
    assert "ranker-1" in await get_finding_text(server, "Services")

    server.hset(keys.VERSIONS, mapping={"live": 3, "trained": int(time.time() - 40 * 86_400)})
    assert "not stored" in await get_finding_text(server, "Model")
    server.set(keys.get_model_key(3), b"")
    assert "40 days ago" in await get_finding_text(server, "Model", "ok")
    server.xadd(keys.CHANGES, {"a": "change"}, "0-*")
    assert "run `paperwake train`" in await get_finding_text(server, "Model", "note")


class SenderCheckingSmtpServer(FakeSmtpServer):
    async def handle_MAIL(self, server, session, envelope, address, options):
        return "550 not yours" if address.startswith("stranger") else "250 OK"


async def test_the_mail_server_is_checked_without_sending_mail(server, tmp_path, monkeypatch):
    def authenticate_login(server, session, envelope, mechanism, login):
        if login.login == b"me":
            return AuthResult(success=True)
        return AuthResult(success=False, handled=False, message=f"535 not {PASSWORD}")

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    relay = Controller(
        SenderCheckingSmtpServer(),
        "127.0.0.1",
        find_free_port(),
        tls_context=context,
        authenticator=authenticate_login,
    )

    async def check_smtp(expected_status="FAULT", user="me", sender="alerts@example.org"):
        url = f"smtp+starttls://{user}:{PASSWORD}@127.0.0.1:{relay.port}"
        return await get_finding_text(
            server, "Mail", expected_status, smtp_url=url, mail_from=sender
        )

    relay.start()
    try:
        assert "is not trusted" in await check_smtp()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert "takes the log-in and the sender, over TLS" in await check_smtp("ok")
        assert not await check_smtp()
        assert "refused the user name or password" in await check_smtp(user="you")
        assert "refused the sender" in await check_smtp(sender="stranger@example.org")
        assert "to your domain" in await check_smtp(sender="paperwake@localhost")
    finally:
        relay.stop()
    assert not relay.handler.accepted_emails


async def test_the_public_address_must_be_this_system_and_public_once_mail_is_live(system, server):
    async def check_url(redis_url, url, live=False):
        redis = connect_redis(redis_url)
        try:
            return str(*await check_public_url(redis, Settings(public_url=url), live))
        finally:
            await redis.aclose()

    redis_url_of_system = system.data_directory.read_variables()["PAPERWAKE_REDIS_URL"]
    assert (await check_url(redis_url_of_system, system.portal_url)).startswith("ok")
    assert "not as this system's portal" in await check_url(server.url, system.portal_url)
    assert "does not answer" in await check_url(
        redis_url_of_system, f"http://127.0.0.1:{find_free_port()}"
    )
    assert "open on no other machine" in await check_url(
        redis_url_of_system, system.portal_url, live=True
    )
