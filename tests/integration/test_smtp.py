import asyncio
import socket
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, AuthResult
from aiosmtplib import SMTPTimeoutError

from paperwake.cli.local.ports import find_free_port
from paperwake.notifier.smtp_client import SMTP_ERRORS, open_smtp_session
from paperwake.notifier.smtp_errors import explain_smtp_error
from tests.support.mail_server import FakeSmtpServer


def authenticate_login(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"me", b"p@ss"), handled=False)


@pytest.fixture(scope="module")
def smtp_servers(tmp_path_factory):
    """Yield the SMTP servers' ports by TLS mode, and the path of their CA certificate."""
    authority = trustme.CA()
    ssl_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(ssl_context)
    ca_path = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(ca_path)
    options_by_mode = {
        "plain": {},
        "tls": {"ssl_context": ssl_context},
        "starttls": {
            "tls_context": ssl_context,
            "auth_required": True,
            "authenticator": authenticate_login,
        },
    }
    controllers = {
        mode: Controller(FakeSmtpServer(), hostname="127.0.0.1", port=find_free_port(), **options)
        for mode, options in options_by_mode.items()
    }
    for controller in controllers.values():
        controller.start()
    ports = {mode: controller.port for mode, controller in controllers.items()}
    yield ports | {"none": find_free_port()}, ca_path
    for controller in controllers.values():
        controller.stop()


@pytest.mark.parametrize(
    ("url", "expected_outcome"),
    [
        ("smtps://localhost:{tls}", "sent"),
        ("smtp+starttls://me:p%40ss@localhost:{starttls}", "sent"),
        ("smtp://me:p%40ss@localhost:{starttls}", "sent"),
        ("smtp+starttls://me:wrong@localhost:{starttls}", "refused the user name or password"),
        ("smtp+starttls://localhost:{starttls}", "wants TLS or a login"),
        ("smtps://127.0.0.1:{tls}", "certificate of 127.0.0.1"),
        ("smtps://localhost:{plain}", "does not begin with TLS"),
        ("smtp://me:secret@localhost:{plain}", "offers no STARTTLS"),
        ("smtp://127.0.0.1:{none}", "Nothing listens"),
    ],
)
async def test_email_is_sent_over_verified_tls_or_the_error_is_explained(
    smtp_servers, monkeypatch, url, expected_outcome
):
    ports, ca_path = smtp_servers
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_path))
    url = url.format(**ports)
    outcome = "sent"
    try:
        async with open_smtp_session(url, "a@example.org") as session:
            await session.connect()
            await session.send_message("b@example.org", b"Subject: x\r\n\r\nx")
    except SMTP_ERRORS as error:
        outcome = explain_smtp_error(error, url)
    assert expected_outcome in outcome
    assert "secret" not in outcome


@pytest.fixture
async def advance_clock(monkeypatch):
    """Move the event loop's clock forward, and run the timers that become due."""
    loop = asyncio.get_running_loop()

    async def advance_by(seconds):
        get_time = loop.time
        monkeypatch.setattr(loop, "time", lambda: get_time() + seconds)
        await asyncio.sleep(0.05)

    return advance_by


@asynccontextmanager
async def start_slow_send():
    """Yield a send task that awaits the DATA reply, and the event that releases that reply."""
    received = asyncio.Event()
    released = asyncio.Event()

    class SlowHandler:
        async def handle_DATA(self, server, session, envelope):
            received.set()
            await released.wait()
            return "250 OK"

    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(SlowHandler(), hostname="localhost", timeout=3600), "127.0.0.1", 0
    )
    url = f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with server, open_smtp_session(url, "a@example.org") as session:
        await session.connect()
        send_task = asyncio.create_task(
            session.send_message("b@example.org", b"Subject: x\r\n\r\nx")
        )
        await received.wait()
        yield send_task, released


async def test_the_reply_to_the_end_of_data_may_take_ten_minutes(advance_clock):
    async with start_slow_send() as (send_task, released):
        await advance_clock(590)
        assert not send_task.done()
        released.set()
        await send_task


async def test_a_reply_after_ten_minutes_is_a_timeout(advance_clock):
    async with start_slow_send() as (send_task, _):
        await advance_clock(601)
        with pytest.raises(SMTPTimeoutError):
            await send_task


@pytest.mark.parametrize("greeting", [b"", b"220 ready\r\n"])
async def test_an_unresponsive_server_is_diagnosed_after_the_connect_timeout(
    advance_clock, greeting
):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"smtp://127.0.0.1:{server.getsockname()[1]}"
        async with open_smtp_session(url, "a@example.org") as session:
            connect_task = asyncio.create_task(session.connect())
            peer, _ = await asyncio.to_thread(server.accept)
            with peer:
                if greeting:
                    peer.sendall(greeting)
                    assert (await asyncio.to_thread(peer.recv, 1024)).startswith(b"EHLO")
                await asyncio.sleep(0.05)
                await advance_clock(31)
                await asyncio.wait([connect_task], timeout=5)
                assert connect_task.done()
            assert "does not answer as a mail server" in explain_smtp_error(
                connect_task.exception(), url
            )
