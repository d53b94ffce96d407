"""For the tests of your own project."""

from typing import Any

from mdpkit import api
from mdpkit.core.results import table_text
from mdpkit.verification.report import Report


def assert_near_optimal(model: Any, policy: Any, *args: Any, **options: Any) -> Report:
    """Fail, showing the findings, unless `verify` with these arguments says "pass"."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = api.verify(model, policy, *args, **options)
    if report.verdict != "pass":
        raise AssertionError(f"{table_text(report.facts())}\n\n{table_text(report.mistakes()[:6])}")
    return report
