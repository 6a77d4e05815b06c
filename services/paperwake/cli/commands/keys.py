"""Commands that create, list and revoke API keys."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer

from paperwake.cli.commands.options import SourceOption, build_source_query

keys_app = typer.Typer(help="Make, list and revoke platforms' API keys.", no_args_is_help=True)


@keys_app.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="The key's owner.")],
    source: SourceOption = "",
    scopes: Annotated[
        list[str] | None,
        typer.Option(
            "--scope", help="papers, subscribers, events, feeds or admin.  [default: all but admin]"
        ),
    ] = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    from paperwake.cli.api_client.client import create_api_client

    scope_names = [scope.strip().lower() for value in scopes or [] for scope in value.split(",")]
    body: dict[str, object] = {"name": name, **build_source_query(source)}
    if scope_names:
        body["scopes"] = scope_names
    created_key = create_api_client().post("keys", json=body)
    print(
        f"Made the key {created_key['id']}. Keep it now: only its hash is stored.", file=sys.stderr
    )
    print(created_key["key"])


@keys_app.command("list")
def list_keys() -> None:
    """List keys: id, date, source, scopes and name."""
    from paperwake.cli.api_client.client import create_api_client

    for key in create_api_client().get("keys"):
        print(
            key["id"],
            key["created"][:10],
            key["source"],
            ",".join(key["scopes"]),
            key["name"],
            sep="  ",
        )


@keys_app.command("revoke")
def revoke_key(key: Annotated[str, typer.Argument(help="Its id, or a name.")]) -> None:
    """Revoke a key at once, or all keys with that name."""
    from paperwake.cli.api_client.client import create_api_client

    response = create_api_client().delete(f"keys/{quote(key, safe='')}")
    print(f"Revoked {response['revoked']}.")
