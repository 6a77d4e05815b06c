"""A real SMTP server with configurable responses."""

import asyncio
import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from paperwake.cli.local.ports import find_free_port


class FakeSmtpServer:
    def __init__(self):
        self.port = find_free_port()
        self.accepted_emails = []
        self.unaccepted_emails = []
        self.data_response = "250 OK"
        self.rcpt_errors = {}
        self.response_delay_seconds = 0  # between accepting a mail and responding

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.rcpt_errors:
            return self.rcpt_errors[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        response = self.data_response
        if response == "hang":
            await asyncio.sleep(3)
        if response in ("hang", "drop"):  # the sender cannot tell whether the mail was accepted
            (self.accepted_emails if response == "drop" else self.unaccepted_emails).append(mail)
            server.transport.abort()
            return "421 gone"
        (self.accepted_emails if response.startswith("250") else self.unaccepted_emails).append(
            mail
        )
        await asyncio.sleep(self.response_delay_seconds)
        return response

    def find_emails_with_paper(self, title):
        return [mail for mail in self.accepted_emails if f". {title}" in get_plain_text_body(mail)]


def get_plain_text_body(mail):
    return mail.get_body(("plain",)).get_content()


@contextmanager
def run_fake_smtp_server():
    server = FakeSmtpServer()
    controller = Controller(server, hostname="127.0.0.1", port=server.port)
    controller.start()
    try:
        yield server
    finally:
        controller.stop()
