"""Read and validate submitted forms, within size limits."""

import re
from collections.abc import Container
from dataclasses import dataclass
from zoneinfo import available_timezones

from fastapi import Request
from starlette.datastructures import FormData

from paperwake.shared.errors import UserError

MAX_FORM_FIELDS = 5000
MAX_FIELD_LENGTH = 500
TIME_ZONES = sorted(zone for zone in available_timezones() if "/" in zone or zone == "UTC")

_WORK_KEY_PATTERN = re.compile(r"[1-9]\d{0,18}")


@dataclass(frozen=True)
class SubmittedForm:
    _fields: FormData
    file_content: bytes = b""

    def get_values(self, name: str) -> list[str]:
        values = [
            normalize_form_text(value)
            for value in self._fields.getlist(name)
            if isinstance(value, str)
        ]
        if any(len(value) > MAX_FIELD_LENGTH for value in values):
            raise UserError(f"A field may hold at most {MAX_FIELD_LENGTH} characters.")
        return list(filter(None, values))

    def text(self, name: str) -> str:
        return next(iter(self.get_values(name)), "")

    def get_choice(self, name: str, choices: Container[str]) -> str:
        if (value := self.text(name)) not in choices:
            raise UserError(f"{value!r} is not one of the choices for {name}.")
        return value

    def get_work_keys(self, name: str) -> list[int]:
        return list(dict.fromkeys(map(parse_work_key, self.get_values(name))))

    def get_return_path(self) -> str:
        """Return the path of the form's page, or "/feed" if it is not a path on this site."""
        path = self.text("back")
        return path if re.fullmatch(r"/[a-z][\w/?&=%+.~-]*", path, re.ASCII) else "/feed"


async def read_form(request: Request) -> SubmittedForm:
    async with request.form(max_files=1, max_fields=MAX_FORM_FIELDS) as fields:
        file = fields.get("file")
        file_content = b"" if file is None or isinstance(file, str) else await file.read()
        return SubmittedForm(fields, file_content)


def parse_work_key(text: str) -> int:
    if not _WORK_KEY_PATTERN.fullmatch(text) or int(text) >= 2**63:
        raise UserError("The form names a paper that does not exist.")
    return int(text)


def normalize_form_text(text: str) -> str:
    return " ".join(
        "".join(character if character.isprintable() else " " for character in text).split()
    )
