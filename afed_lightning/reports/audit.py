"""Until its callers have moved."""

from afed_lightning.reports.evaluation import audit_page, findings

__all__ = ["audit_page", "findings"]
