"""Checks netCDF files against the CF conventions, with IOOS's compliance-checker."""

import re

import netCDF4
from compliance_checker.suite import CheckSuite

# CF wants names to begin with a letter, and ECMWF's 2t and 10u do not.
ECMWF_NAME = re.compile(r"variable \d\w+ should begin with a letter")


def findings(path):
    """Its errors, warnings and recommendations."""
    CheckSuite.load_all_available_checkers()
    with netCDF4.Dataset(path) as file:
        name = file.Conventions.replace("CF-", "cf:")
        results, crashes = CheckSuite().run_all(file, [name])[name]
    assert len(results) > 10 and not crashes, crashes
    return [m for m in messages(results) if not ECMWF_NAME.search(m)]


def messages(results):
    for result in results:
        yield from (f"{result.name}: {text}" for text in result.msgs)
        yield from messages(result.children)
