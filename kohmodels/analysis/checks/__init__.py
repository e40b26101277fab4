"""Reasons not to trust a fit. Each check is a function that yields its findings."""

from kohmodels.analysis.checks.checking import check
from kohmodels.analysis.checks.report import Finding, Report

__all__ = ["Finding", "Report", "check"]
