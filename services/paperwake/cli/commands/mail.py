"""Commands that send, preview and inspect email."""

from typing import Annotated

import typer

from paperwake.cli.commands.options import SourceOption, build_source_query
from paperwake.shared.errors import UserError

PREVIEW_SEPARATOR = "\n" + "-" * 72 + "\n"

mail_app = typer.Typer(
    help="Try the mail settings, and see what was delivered.", no_args_is_help=True
)


@mail_app.command("test")
def send_test_email(address: str) -> None:
    """Send one mail, and explain any setting that is wrong."""
    from paperwake.cli.api_client.client import create_api_client

    result = create_api_client().post("mail/tests", json={"address": address})
    if not result["accepted"]:
        raise UserError(result["explanation"])
    print(result["explanation"])


@mail_app.command("status")
def show_delivery_status(
    author: Annotated[str, typer.Argument(help="An id, an ORCID, a name or an address.")],
    source: SourceOption = "",
) -> None:
    """Show a subscriber's last delivery and their next, or why there is none."""
    from paperwake.cli.api_client.client import create_api_client

    query = {"author": author, **build_source_query(source)}
    print(*create_api_client().get("mail/deliveries", params=query), sep="\n")


@mail_app.command("bounce")
def suspend_bounced_addresses(
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS...")],
) -> None:
    """Suspend addresses that have bounced or complained."""
    from paperwake.cli.api_client.client import create_api_client

    response = create_api_client().post("mail/bounces", json=addresses)
    print(f"Suspended {response['suspended']:,}.")


@mail_app.command("resume")
def resume_delivery(
    discard: Annotated[
        bool, typer.Option("--discard", help="Drop the waiting alerts, which may have been sent.")
    ] = False,
) -> None:
    """Send alerts again after a restore."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import wait_for_backlog

    client = create_api_client()
    wait_for_backlog(client)
    client.post("mail/resumptions", params={"discard": discard})
    print("Alerts go out again.")


def send_or_preview_digests(
    authors: Annotated[
        list[str] | None, typer.Argument(metavar="[AUTHOR]...", help="Whose mail to preview.")
    ] = None,
    send_now: Annotated[
        bool, typer.Option("--now", help="Send at once, whatever the cadence or back-off.")
    ] = False,
    preview: Annotated[
        bool, typer.Option("--preview", help="Print up to 100 mails, and use up no alerts.")
    ] = False,
    source: SourceOption = "",
) -> None:
    """Send all waiting alerts, or look at them."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import wait_for_backlog, wait_for_digest

    if not preview and (not send_now or authors):
        raise UserError(
            "Mail goes out by itself at each subscriber's cadence; --now sends everyone's at once, "
            "and --preview shows it."
        )
    client = create_api_client()
    wait_for_backlog(client)
    if preview:
        body = {"authors": authors or []}
        messages = client.post("digest/previews", json=body, params=build_source_query(source))
        print(*(messages or ["No mail would go now."]), sep=PREVIEW_SEPARATOR)
    else:
        subscriber_count = wait_for_digest(client)
        print(f"No mail is pending; alerts were waiting for {subscriber_count:,} subscriber(s).")


def show_mailbox(
    number: Annotated[
        int | None, typer.Argument(help="The mail to show, by its number in the list.")
    ] = None,
) -> None:
    """List or read the mail that the embedded mailbox of `up` has caught."""
    from paperwake.cli.local.data_directory import DataDirectory
    from paperwake.cli.local.mailbox import read_mailbox
    from paperwake.shared.email.plain_text import format_email_as_text

    messages = read_mailbox(DataDirectory.from_environment().mailbox_directory)
    if number is None:
        for message_number, message in enumerate(messages, 1):
            print(
                f"{message_number:>4}  {message['Date'].datetime:%Y-%m-%d %H:%M}  {message['To']}  "
                f"{message['Subject']}"
            )
        if not messages:
            typer.echo("The mailbox is empty.", err=True)
    elif 1 <= number <= len(messages):
        print(format_email_as_text(messages[number - 1]))
    else:
        raise UserError(f"There is no mail {number}; the mailbox holds {len(messages)}.")
