"""Which API requests may be sent again when their outcome is unknown."""

import re

# A repetition of one of these has no further effect, and still succeeds. Every other write is
# assumed to be unsafe, so a new route is not repeated until it is listed here.
_IDEMPOTENT_WRITE_PATTERN = re.compile(
    r"POST (papers|subscribers|feedback|feeds|digest|digest/retry|digest/previews|mail/bounces)"
    r"|DELETE (study|papers/.+)"
)
# By the first segment of the path.
_VERIFICATION_COMMANDS = {
    "authors": "authors find",
    "dead-letters": "dead-letters",
    "harvesters": "harvest list",
    "keys": "keys list",
    "model": "status",
    "sources": "sources list",
    "study": "study report",
}


def is_idempotent_request(method: str, path: str) -> bool:
    return method == "GET" or bool(_IDEMPOTENT_WRITE_PATTERN.fullmatch(f"{method} {path}"))


def describe_unknown_outcome(method: str, path: str, cause: str) -> str:
    command = _VERIFICATION_COMMANDS.get(path.partition("/")[0])
    advice = f" Check with `paperwake {command}` before you run it again." if command else ""
    return (
        f"{method} /v1/{path} failed ({cause}). It may have taken effect, so it was not "
        f"retried.{advice}"
    )
