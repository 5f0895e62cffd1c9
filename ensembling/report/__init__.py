"""`report.html`: one file with no script and nothing to fetch, so it also shows inside MLflow."""

from ensembling.report.page import render_report

__all__ = ["render_report"]
