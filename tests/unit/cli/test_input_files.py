import pytest

from paperwake.cli.input.tables import read_csv_table
from paperwake.shared.errors import UserError

REQUIRED_COLUMNS = "author", "email"
EXPECTED_ROWS = [
    {"author": "Müller, José", "email": "a@example.org"},
    {"author": "b", "email": "b@example.org"},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'author,email\n"Müller, José",a@example.org\nb,b@example.org\n',
        "Our staff, 2024\r\n\r\nE-Mail;Author\r\na@example.org;Müller, "
        "José\r\n;\r\nb@example.org;b",
        " AUTHOR \temail\tnote\nMüller, José\ta@example.org\nb\tb@example.org\thello\n\n",
    ],
)
def test_csv_rows_are_independent_of_encoding_and_dialect(tmp_path, text, encoding):
    (tmp_path / "staff.csv").write_bytes(text.encode(encoding))
    rows = read_csv_table(tmp_path / "staff.csv", REQUIRED_COLUMNS).get_validated_rows().values()
    assert [{name: row[name] for name in REQUIRED_COLUMNS} for row in rows] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("author,email\nDijk, Ada,a@example.org\n", r"staff\.csv:2: has more cells"),
        ("a,a@example.org\n", r"staff\.csv: no header row names the columns author, email"),
    ],
)
def test_invalid_csv_error_names_the_cause(tmp_path, text, expected_error):
    (tmp_path / "staff.csv").write_text(text)
    with pytest.raises(UserError, match=expected_error):
        read_csv_table(tmp_path / "staff.csv", REQUIRED_COLUMNS).get_validated_rows()


@pytest.mark.parametrize("name", ["Jo\N{NO-BREAK SPACE}Wobb, Höök", "Ã", "É", "£5 — Ø", "Çà", "中"])
def test_valid_utf8_is_not_detected_as_another_encoding(tmp_path, name):
    (tmp_path / "staff.csv").write_bytes(f'author,email\n"{name}",a@example.org\n'.encode())
    assert read_csv_table(tmp_path / "staff.csv", REQUIRED_COLUMNS).rows[2]["author"] == name


def test_a_stray_byte_in_utf8_is_reported_with_its_line(tmp_path):
    content = "author,email\nMüller,a@example.org\n".encode() + b"Ren\xe9,b@example.org\n"
    (tmp_path / "staff.csv").write_bytes(content)
    with pytest.raises(UserError, match="line 3 has the byte 0xE9"):
        read_csv_table(tmp_path / "staff.csv", REQUIRED_COLUMNS)


def test_windows_1252_with_a_sequence_that_is_valid_utf8_is_decoded(tmp_path):
    (tmp_path / "staff.csv").write_bytes("author,email\n„Fuß“ Müller,a@b.de\n".encode("cp1252"))
    rows = read_csv_table(tmp_path / "staff.csv", REQUIRED_COLUMNS).get_validated_rows().values()
    assert [row["author"] for row in rows] == ["„Fuß“ Müller"]
