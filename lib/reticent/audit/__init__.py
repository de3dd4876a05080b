"""The privacy audit: plant probes before training, attack the model with them, and gate its release."""

from reticent.audit.comparison import Comparison, compare_audits
from reticent.audit.result import Audit, Figure

__all__ = ["Audit", "Comparison", "Figure", "compare_audits"]
