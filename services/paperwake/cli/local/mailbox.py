"""The embedded mailbox: an SMTP server that stores email in a Maildir and relays none."""

import asyncio
import email
import email.policy
import sys
from email.message import EmailMessage
from mailbox import Maildir
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope, Session

from paperwake.cli.local.ports import LOOPBACK_HOST

MAX_MAILBOX_MESSAGES = 5000
PRUNE_INTERVAL_MESSAGES = 100


def read_mailbox(directory: Path) -> list[EmailMessage]:
    """Return the messages in the Maildir `directory`, oldest first."""
    return [
        email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
        for file in _list_message_files(directory)
    ]


def _list_message_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("new/*"), key=lambda file: file.stat().st_mtime_ns)


class _MaildirHandler:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        for subdirectory in "tmp", "new", "cur":
            (directory / subdirectory).mkdir(exist_ok=True)
        self._directory = directory
        self._maildir = Maildir(directory)
        self._received_count = 0

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        self._maildir.add(envelope.original_content or b"")
        self._received_count += 1
        if self._received_count % PRUNE_INTERVAL_MESSAGES == 1:
            for file in _list_message_files(self._directory)[:-MAX_MAILBOX_MESSAGES]:
                file.unlink()
        return "250 OK"


async def _serve_smtp(directory: Path, port: int) -> None:
    handler = _MaildirHandler(directory)
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(handler, hostname="localhost"), LOOPBACK_HOST, port
    )
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve_smtp(Path(sys.argv[1]), int(sys.argv[2])))
