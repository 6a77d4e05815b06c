import re
from pathlib import Path

import pytest

from paperwake.shared.errors import UserError
from paperwake.shared.settings import Settings, load_settings


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    first_column = " ".join(re.findall(r"^\| (.*?) \|", manual, re.MULTILINE))
    assert set(re.findall(r"`([A-Z_]+)`", first_column)) == {
        name.upper() for name in Settings.model_fields
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENCODER", "bert"),
        ("MAIL_HOUR", "25"),
        ("SMTP_URL", "mail.example.org:25"),
        ("SMTP_URL", "smtp://me:hunter2@host:port"),
        ("MAIL_FROM", "nobody"),
    ],
)
def test_the_error_for_an_invalid_setting_has_its_name_but_not_its_value(monkeypatch, name, value):
    monkeypatch.setenv(f"PAPERWAKE_{name}", value)
    with pytest.raises(UserError, match=f"^PAPERWAKE_{name}") as raised:
        load_settings()
    assert value not in str(raised.value)
