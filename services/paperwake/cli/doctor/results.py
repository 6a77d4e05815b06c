"""Result types of the diagnostic checks."""

from dataclasses import dataclass
from typing import Literal

CHECK_TIMEOUT_SECONDS = 10  # per server


@dataclass(frozen=True)
class CheckResult:
    status: Literal["ok", "note", "FAULT"]
    component: str
    message: str

    def __str__(self) -> str:
        return f"{self.status:<7}{self.component:<10}{self.message}"


@dataclass(frozen=True)
class Component:
    """Creates the results for one checked component. A warning does not fail `doctor`."""

    name: str

    def report_ok(self, message: str) -> CheckResult:
        return CheckResult("ok", self.name, message)

    def report_warning(self, message: str) -> CheckResult:
        return CheckResult("note", self.name, message)

    def report_failure(self, message: str) -> CheckResult:
        return CheckResult("FAULT", self.name, message)
