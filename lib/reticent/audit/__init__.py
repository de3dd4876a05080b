"""The privacy audit: plant probes before training, attack the model with them, and gate its release."""

from reticent.audit.comparison import Comparison, compare_audits
from reticent.audit.gate import check_auditable
from reticent.audit.interim import Claim, InterimAudit
from reticent.audit.probes import Probes, make_probes
from reticent.audit.result import Audit, Figure
from reticent.audit.runner import run_audit, suite_fingerprint

__all__ = [
    "Audit",
    "Claim",
    "Comparison",
    "Figure",
    "InterimAudit",
    "Probes",
    "check_auditable",
    "compare_audits",
    "make_probes",
    "run_audit",
    "suite_fingerprint",
]
