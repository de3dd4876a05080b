"""The privacy audit: plant probes before training, attack the model with them, and gate its release."""

from reticent.audit.auditable import check_auditable
from reticent.audit.probes import Probes, make_probes
from reticent.audit.result import Audit, Figure, Verdict
from reticent.audit.run import run_audit

__all__ = ["Audit", "Figure", "Probes", "Verdict", "check_auditable", "make_probes", "run_audit"]
