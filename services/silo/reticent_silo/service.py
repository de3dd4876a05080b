"""The silo service. It dials the aggregator, and listens only for its own auditor and readers."""

import logging
import threading
from dataclasses import replace
from functools import partial

from reticent.errors import ReticentError
from reticent.federation.link import GrpcLink
from reticent.identity import Caller, Credential, Role
from reticent.identity.principal import ASKING_ROLES
from reticent.inference import Inference
from reticent.inference.remote import METHODS
from reticent.monitoring.actions import ActionLog
from reticent.release.run_folder import finished_runs
from reticent.rpc.server import serving
from reticent.serving import AccessControl, LimitedInferenceServicer, serving_https
from reticent.serving.model_backend import ModelBackend
from reticent.serving.registry import ModelRegistry
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import ModelServing, SiloConfig
from reticent.site.state import SiteState
from reticent.storage.state_folder import exclusive_lock
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_silo.auditor_client import AuditorClient
from reticent_silo.federated_job import Silo
from reticent_silo.metrics import BudgetGauges
from reticent_silo.reaudit import ReauditScheduler
from reticent_silo.recovery import open_journal, open_witness
from reticent_silo.worker import Worker

CONFIG = SiloConfig

log = logging.getLogger(__name__)

BUDGET_SECONDS = 10.0


def run(config: SiloConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.SILO)
    name = credential.principal.institution
    load_settings(config.site, SitePolicy)
    with exclusive_lock(config.state):
        link, auditor = GrpcLink(config.host, credential), AuditorClient(config.auditor, credential)
        site = SiteState(config.site_state or config.state, name)
        database, witness = open_journal(config), open_witness(config, credential)
        worker = Worker(
            Silo(config, credential, site, database, link, auditor, ActionLog(config.state), witness), link
        )
        settings = config.serving or ModelServing()
        registry = ModelRegistry(partial(finished_runs, config.state), credential.trust, settings)
        scheduler = ReauditScheduler(config, credential, auditor, witness, stop)
        access, readers = (
            AccessControl(settings, credential, witness.require),
            ModelBackend(registry, settings.readers),
        )

        def find(caller: Caller, model: str) -> Inference:
            return auditor.find(model) if caller.role == Role.AUDITOR else readers.find(caller, model)

        rule = access.rule(Role.AUDITOR, *(ASKING_ROLES if config.serving else ()))
        rules = dict.fromkeys(METHODS, replace(rule, unlogged=(Role.AUDITOR,)))  # it logs each audit itself
        register = partial(add_InferenceServiceServicer_to_server, LimitedInferenceServicer(access, find))
        gauges = BudgetGauges()
        if config.metrics:
            _show_budget(config, site, gauges)
        with (
            witness.following(),
            serving(config, credential, rules, register) as calls,
            serving_https(access, readers, calls),
        ):
            threading.Thread(target=worker.run, args=(stop,), daemon=True).start()
            threading.Thread(target=scheduler.run, daemon=True).start()
            while not stop.wait(BUDGET_SECONDS):
                if config.metrics:
                    _show_budget(config, site, gauges)


def _show_budget(config: SiloConfig, site: SiteState, gauges: BudgetGauges) -> None:
    try:
        gauges.show(site.ledger.statuses(load_settings(config.site, SitePolicy).populations))
    except ReticentError as error:
        log.warning("the budget's metrics are out of date: %s", error)
