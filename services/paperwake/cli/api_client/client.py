"""HTTP client for the gateway's API, with retries."""

import os
import time
from typing import Any

import httpx

from paperwake.cli.api_client.idempotency import describe_unknown_outcome, is_idempotent_request
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.storage_faults import describe_full_disk
from paperwake.shared.errors import UserError

API_RETRY_TIMEOUT_SECONDS = 60  # long enough for a service or Redis to restart
# A backlog (429) takes longer to drain than a service (503) takes to restart.
_RETRY_TIMEOUT_SECONDS_BY_STATUS = {503: API_RETRY_TIMEOUT_SECONDS, 429: 900}
RETRY_INTERVAL_SECONDS = 0.3
STARTUP_POLL_INTERVAL_SECONDS = 0.2
REQUEST_TIMEOUT_SECONDS = 900
CONNECT_TIMEOUT_SECONDS = 10
_ERRORS_BEFORE_SENDING = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout


class ApiClient:
    """Retries transient errors, unless a retry could duplicate the request's effect."""

    def __init__(self, url: str, api_key: str, data_directory: DataDirectory | None = None) -> None:
        """`data_directory` is given only for a local system."""
        self._url = url
        self._data_directory = data_directory
        self._has_connected = False
        try:
            self._http_client = httpx.Client(
                base_url=f"{url.rstrip('/')}/v1/",
                headers={"Authorization": f"Bearer {api_key}"},
                timeout=httpx.Timeout(REQUEST_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS),
                trust_env=not data_directory,  # ignore proxy settings for a local system
                verify=url.startswith("https"),  # loading certificates is slow
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise UserError(f"PAPERWAKE_URL or PAPERWAKE_API_KEY is not valid: {error}.") from None

    def get(self, path: str, **options: Any) -> Any:
        return self._request("GET", path, **options)

    def delete(self, path: str, **options: Any) -> Any:
        return self._request("DELETE", path, **options)

    def post(self, path: str, **options: Any) -> Any:
        return self._request("POST", path, **options)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        is_idempotent = is_idempotent_request(method, path)
        if not is_idempotent:  # first wait for availability with an idempotent request
            self.get("status", params={"brief": True})
        deadline = time.monotonic() + API_RETRY_TIMEOUT_SECONDS
        while True:
            try:
                response = self._http_client.request(method, path, **options)
            except UnicodeError:
                raise UserError("An argument is not valid UTF-8.") from None
            except httpx.TransportError as error:
                if not is_idempotent and not isinstance(error, _ERRORS_BEFORE_SENDING):
                    cause = str(error).rstrip(".") or type(error).__name__
                    raise UserError(describe_unknown_outcome(method, path, cause)) from None
                if self._data_directory:
                    may_recover = self._data_directory.is_system_running()
                else:
                    may_recover = self._has_connected
                if not may_recover or time.monotonic() > deadline:
                    raise UserError(self._format_unreachable_message(error)) from None
            else:
                self._has_connected = True
                # A 5xx may follow a write whose confirmation was lost. A 429 precedes any write.
                if not is_idempotent and response.is_server_error:
                    cause = f"HTTP {response.status_code}"
                    raise UserError(describe_unknown_outcome(method, path, cause))
                elapsed_seconds = time.monotonic() - deadline + API_RETRY_TIMEOUT_SECONDS
                if elapsed_seconds >= _RETRY_TIMEOUT_SECONDS_BY_STATUS.get(response.status_code, 0):
                    return self._parse_response(response)
            time.sleep(RETRY_INTERVAL_SECONDS)

    def _parse_response(self, response: httpx.Response) -> Any:
        if response.status_code == httpx.codes.NO_CONTENT:
            return None
        if "json" not in response.headers.get("content-type", ""):
            raise UserError(
                f"{self._url} answered with HTTP {response.status_code}, "
                "and not as paperwake's API does."
            )
        body = response.json()
        if not response.is_success and "results" not in body:
            raise UserError(
                body.get("detail", f"{self._url} answered with HTTP {response.status_code}.")
            )
        return body

    def _format_unreachable_message(self, error: Exception) -> str:
        if self._data_directory and not self._data_directory.is_system_running():
            return format_not_running_message(self._data_directory)
        return f"paperwake does not answer at {self._url} ({error})."


def create_api_client(data_directory: DataDirectory | None = None) -> ApiClient:
    """Return a client for `data_directory`, else `PAPERWAKE_URL`, else the default directory."""
    if not data_directory and (url := os.environ.get("PAPERWAKE_URL")):
        if not (api_key := os.environ.get("PAPERWAKE_API_KEY")):
            raise UserError("PAPERWAKE_URL is set, so set PAPERWAKE_API_KEY too.")
        return ApiClient(url, api_key)
    data_directory = data_directory or DataDirectory.from_environment()
    # Checked first, so that the key is never sent to another process that reuses the port.
    if not data_directory.is_system_running():
        raise UserError(format_not_running_message(data_directory))
    deadline = time.monotonic() + API_RETRY_TIMEOUT_SECONDS
    while not (variables := data_directory.read_variables()):  # `up` is still starting
        if time.monotonic() > deadline or not data_directory.is_system_running():
            raise UserError(format_not_running_message(data_directory))
        time.sleep(STARTUP_POLL_INTERVAL_SECONDS)
    return ApiClient(variables["PAPERWAKE_URL"], variables["PAPERWAKE_API_KEY"], data_directory)


def format_not_running_message(data_directory: DataDirectory) -> str:
    if disk_error := describe_full_disk(data_directory.path):
        return f"paperwake is not running. {disk_error}"
    return (
        f"paperwake is not running on {data_directory.path}; start it with `paperwake up`, or set "
        "PAPERWAKE_DATA or PAPERWAKE_URL."
    )
