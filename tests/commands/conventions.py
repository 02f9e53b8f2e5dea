"""Checks netCDF files against the CF conventions, with IOOS's compliance-checker."""

import re

import netCDF4
from compliance_checker.cf.cf_1_8 import CF1_8Check
from compliance_checker.suite import CheckSuite

# CF wants names to begin with a letter, and ECMWF's 2t and 10u do not.
ECMWF_NAME = re.compile(r"(variable|dimension) \d\w+ should begin with")
# The checker takes each letter of longitude_of_projection_origin for an attribute that Mercator's map needs.
CHECKERS_FAULT = re.compile(r": . is a required attribute for grid mapping mercator")


def findings(path):
    """Its errors, warnings and recommendations."""
    suite = CheckSuite()
    suite.checkers = {"cf": CF1_8Check}
    with netCDF4.Dataset(path) as file:
        assert file.Conventions == "CF-1.8"
        results, crashes = suite.run_all(file, ["cf"])["cf"]
    assert len(results) > 10 and not crashes, crashes
    return [m for m in messages(results) if not ECMWF_NAME.search(m) and not CHECKERS_FAULT.search(m)]


def messages(results):
    """Of the checks that lost points."""
    for result in results:
        scored, possible = result.value if isinstance(result.value, tuple) else (bool(result.value), 1)
        if scored < possible:
            yield from (f"{result.name}: {text}" for text in result.msgs)
        yield from messages(result.children)
