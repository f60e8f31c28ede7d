"""A pytest plugin for `prove`: each result is printed as it comes, and a skip is a failure."""

import pytest


class Reporter:
    def __init__(self):
        self.skipped = False

    def pytest_collectreport(self, report):
        if not report.passed:
            self._show(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._show(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        """In place of the dots."""
        return "" if report.passed and report.when != "call" else report.outcome, "", ""

    def pytest_sessionfinish(self, session):
        if self.skipped:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _show(self, report):
        self.skipped |= report.skipped
        name = report.nodeid.rpartition("/")[2]
        if report.passed:
            print(f"passed {report.duration:6.1f} s  {name}", flush=True)
        else:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            print(f"FAILED           {name}\n{why}", flush=True)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers pass their reports on
        config.pluginmanager.register(Reporter())
