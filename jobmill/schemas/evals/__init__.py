"""Evals without I/O: cases, scorers, statistics and the report, for producers and workers alike."""

from jobmill.schemas.evals.cases import Answer, Case, Check, EvalOptions, EvalPlan, Trial
from jobmill.schemas.evals.report import Comparison, EvalReport, Row

__all__ = [
    "Answer",
    "Case",
    "Check",
    "Comparison",
    "EvalOptions",
    "EvalPlan",
    "EvalReport",
    "Row",
    "Trial",
]
