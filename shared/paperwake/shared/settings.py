"""Settings, from `PAPERWAKE_*` variables. docs/settings.md describes each."""

import os
import re
from email.utils import formataddr, parseaddr
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import (
    ByteSize,
    DirectoryPath,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from paperwake.shared.errors import UserError
from paperwake.shared.service_registry import DEFAULT_PORTS

ENV_PREFIX = "PAPERWAKE_"
_URL_SCHEMES_BY_FIELD = {
    "redis_url": ("redis", "rediss", "unix"),
    "smtp_url": ("smtp", "smtp+starttls", "smtps"),
    "public_url": ("http", "https"),
    "url": ("http", "https"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, str_strip_whitespace=True
    )

    redis_url: str = Field("", repr=False)
    smtp_url: str = Field("", repr=False)
    url: str = ""
    api_key: SecretStr = SecretStr("")
    secret: SecretStr = SecretStr("")
    former_secret: SecretStr = SecretStr("")
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_ca: FilePath | None = None
    max_backlog: int = Field(50_000, ge=1)
    api_rate: int = Field(1000, ge=1)
    public_url: str = ""
    host: str = "127.0.0.1"
    ops_port: int = Field(0, ge=0, le=65535)
    drain_seconds: float = Field(5, ge=0, le=15)
    shard: int = Field(0, ge=0, le=63)
    graph_walk: str = f"127.0.0.1:{DEFAULT_PORTS['graph-walk']}"
    profiler: str = f"127.0.0.1:{DEFAULT_PORTS['profiler']}"
    ranker: str = f"127.0.0.1:{DEFAULT_PORTS['ranker']}"
    notifier: str = f"127.0.0.1:{DEFAULT_PORTS['notifier']}"
    encoder: Literal["minilm", "none"] = "minilm"
    feed_size: int = Field(128, ge=100, le=2000)
    alert_lift: float = Field(10, gt=1)
    concept_alpha: float = Field(0.33, ge=0, le=1)
    concept_beta: int = Field(10, ge=1)
    concept_recency: bool = False
    retrain_days: float = Field(7, ge=0)
    mail_size: int = Field(10, ge=1, le=100)
    mail_hour: int = Field(7, ge=0, le=23)
    mail_from: str = "paperwake <paperwake@localhost>"
    mail_rate: float = Field(200, gt=0)
    library_name: str = Field("paperwake", max_length=80, pattern=r"^[^\r\n]+$")
    templates: DirectoryPath | None = None
    log_level: Literal["info", "warning", "error"] = "info"
    log_format: Literal["logfmt", "json"] = "logfmt"
    followed_papers: int = Field(20, ge=0)
    silent_days: float = Field(4, gt=0)
    redis_dir: Path | None = None
    redis_disk_size: ByteSize = ByteSize(0)

    @field_validator("encoder", "log_level", "log_format", mode="before")
    @classmethod
    def _convert_to_lowercase(cls, value: str) -> str:
        return value.lower()

    @field_validator("mail_from")
    @classmethod
    def _validate_sender(cls, sender: str) -> str:
        name, address = parseaddr(sender)
        if "@" not in address or not address.isascii():
            raise ValueError("write it as Name <name@example.org>")
        return formataddr((name, address))  # quoted for use in a header

    def require_fields(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise UserError(
                    f"Set {ENV_PREFIX}{name.upper()}, or set {ENV_PREFIX}DATA to the folder "
                    "of a running `paperwake up`."
                )


def load_settings(fallbacks: dict[str, str] | None = None) -> Settings:
    """Read and validate the settings. `fallbacks` apply to variables that are unset or empty."""
    fallback_values = {
        name.removeprefix(ENV_PREFIX).lower(): value
        for name, value in (fallbacks or {}).items()
        if not os.environ.get(name)
        and name.removeprefix(ENV_PREFIX).lower() in Settings.model_fields
    }
    try:
        settings = Settings(**fallback_values)  # type: ignore[arg-type]
    except ValidationError as error:
        first_error = error.errors()[0]
        raise UserError(
            f"{ENV_PREFIX}{str(first_error['loc'][0]).upper()}: {first_error['msg']}."
        ) from None
    for name, schemes in _URL_SCHEMES_BY_FIELD.items():
        url = getattr(settings, name)
        urls = _split_seed_urls(url) if name == "redis_url" else [url]
        if url and not all(_is_valid_url(single_url, schemes) for single_url in urls):
            allowed_prefixes = " or ".join(f"{scheme}://" for scheme in schemes)
            variable = f"{ENV_PREFIX}{name.upper()}"
            raise UserError(f"{variable} must be an address that starts with {allowed_prefixes}.")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise UserError(f"Set both {ENV_PREFIX}TLS_CERT and {ENV_PREFIX}TLS_KEY, or neither.")
    return settings


def _split_seed_urls(url: str) -> list[str]:
    """Return one URL for each comma-separated seed node in a Redis Cluster `url`."""
    match = re.fullmatch(r"(\w+://(?:[^/?]*@)?)([^/?]*)(.*)", url)
    if not match:
        return [url]
    prefix, addresses, suffix = match.groups()
    return [prefix + address + suffix for address in addresses.split(",")]


def _is_valid_url(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in schemes
            and parts.port != 0
            and bool(parts.hostname or parts.scheme == "unix")
        )
    except ValueError:
        return False
