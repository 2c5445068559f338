"""The calibration report."""

from hwnoise.report.calibration.sections import summary_html, write_report

__all__ = ["summary_html", "write_report"]
