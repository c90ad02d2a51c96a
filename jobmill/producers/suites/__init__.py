"""Reading eval suites in the layouts that people have."""

from jobmill.producers.suites.layout import SuiteColumns
from jobmill.producers.suites.reader import SuiteSource, read_suite

__all__ = ["SuiteColumns", "SuiteSource", "read_suite"]
