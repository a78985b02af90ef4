"""`pytest --exact-report FILE`. Without that option this adds no hook and imports nothing more.

Every pytest run in the environment loads this file, so it asks nothing of pytest or pluggy that their old
releases lack, and a result that cannot be saved never stops the tests.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from exact.records import Record

MOST_PER_TEST = 100
"""A test that asserts more, as one under Hypothesis may, keeps its last results."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("exact").addoption(
        "--exact-report",
        action="append",
        default=[],
        metavar="FILE",
        help="Gather exact.testing's results: .html, .md, .json, .xml or .txt. Can be repeated.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if names := config.getoption("exact_report"):
        from exact.errors import ExactError
        from exact.report import form_of

        paths = [config.invocation_params.dir / name for name in names]
        try:
            for path in paths:
                form_of(path)
                path.parent.mkdir(parents=True, exist_ok=True)
        except (ExactError, OSError) as error:
            raise pytest.UsageError(f"--exact-report: {error}") from None
        config.pluginmanager.register(_Recorder())
        if not hasattr(config, "workerinput"):  # under xdist, only the controller writes
            config.pluginmanager.register(_Writer(paths))


class _Recorder:
    """Puts a test's results on its report as JSON, which is how they cross from an xdist worker."""

    def __init__(self) -> None:
        from exact.testing import listeners

        self.results: deque[Record] = deque(maxlen=MOST_PER_TEST)
        self.listeners = listeners
        listeners.append(self.record)

    def record(self, result: Record) -> None:
        self.results.append(result)

    def pytest_unconfigure(self) -> None:
        self.listeners.remove(self.record)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        from exact.report import render

        report = (yield).get_result()
        # A test that passes has caught its failures on purpose. One that fails ended on its last.
        kept = [result for result in self.results if result.outcome == "holds"]
        kept += [result for result in self.results if result.outcome != "holds"][-1:] * report.failed
        self.results.clear()
        try:
            report.exact_results = [render(result, "json") for result in kept]
        except Exception as error:  # pytest would end the whole run
            report.exact_error = f"the results of {report.nodeid} cannot be saved ({error})"


class _Writer:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.saved: dict[str, list[str]] = {}
        self.failed: set[str] = set()
        self.lines: list[str] = []
        self.errors: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if results := getattr(report, "exact_results", None):
            self.saved.setdefault(report.nodeid, []).extend(results)
        if error := getattr(report, "exact_error", None):
            self.errors.append(error)
        if report.failed:
            self.failed.add(report.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.failed.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for path in self.paths:
            try:
                self.lines.append(self._save(path))
            except Exception as error:  # pytest would print no summary of the tests
                self.errors.append(str(error))
        if self.errors:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _save(self, path: Path) -> str:
        from exact.report import gather, loads, numbers, save

        entries = [
            (test if len(texts) == 1 else f"{test} #{i}", loads(text))
            for test, texts in sorted(self.saved.items())
            for i, text in enumerate(texts, 1)
        ]
        title = "pytest" + (f": {numbers.count(len(self.failed), 'test')} failed" if self.failed else "")
        save(gather(entries, title), path)
        return f"{numbers.count(len(entries), 'result')} saved in {path}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self.lines + self.errors:
            terminalreporter.write_line(f"exact: {line}")
