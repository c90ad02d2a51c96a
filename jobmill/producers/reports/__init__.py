"""Eval reports as files: JSON, JUnit XML and one HTML page."""

from jobmill.producers.reports.html import html_report
from jobmill.producers.reports.junit import junit_report
from jobmill.producers.reports.stored import read_report

__all__ = ["html_report", "junit_report", "read_report"]
