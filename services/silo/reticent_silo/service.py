"""The silo service. It dials the aggregator, and listens only for its own auditor, readers and officers."""

import logging
import threading
from dataclasses import replace
from functools import partial

from reticent.errors import ReticentError
from reticent.federation.link import GrpcLink
from reticent.federation.withdrawals import repeat_until
from reticent.identity import Caller, Credential, Role
from reticent.identity.principal import ASKING_ROLES
from reticent.inference import Inference
from reticent.inference.remote import METHODS
from reticent.release.aliases import aliases_in
from reticent.release.run_folder import finished_runs
from reticent.rpc.server import serving
from reticent.serving import AccessControl, LimitedInferenceServicer, serving_https
from reticent.serving.model_backend import ModelBackend
from reticent.serving.registry import ModelRegistry
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import ModelServing, SiloConfig
from reticent.storage.state_folder import exclusive_lock
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_silo.auditor_client import AuditorClient
from reticent_silo.console import serving_console
from reticent_silo.forgetting import delete_kept, delete_records
from reticent_silo.metrics import AWAITING, BudgetGauges
from reticent_silo.reaudit import ReauditScheduler
from reticent_silo.recovery import open_journal, open_witness
from reticent_silo.silo import Silo
from reticent_silo.stores import SiloStores
from reticent_silo.withdrawals import WithdrawalExchange
from reticent_silo.worker import Worker

CONFIG = SiloConfig

log = logging.getLogger(__name__)

BUDGET_SECONDS = 10.0


def run(config: SiloConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.SILO)
    load_settings(config.site, SitePolicy)
    with exclusive_lock(config.state):
        stores = SiloStores(config)
        stores.note_config()
        delete_records(stores, silo_is_idle=True)  # a crash may have cut a forgetting short
        delete_kept(stores)
        link, auditor = GrpcLink(config.host, credential), AuditorClient(config.auditor, credential)
        witness = open_witness(config, credential)
        worker = Worker(Silo(stores, credential, open_journal(config), link, auditor, witness), link)
        settings, aliases = config.serving or ModelServing(), partial(aliases_in, stores.runs)
        registry = ModelRegistry(
            partial(finished_runs, config.state), credential.trust, settings, aliases=aliases
        )
        scheduler = ReauditScheduler(stores, credential, auditor, witness, stop)
        withdrawals = WithdrawalExchange(stores, credential)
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
            _show_state(stores, gauges)
        with (
            witness.following(),
            registry.running(),
            serving(config, credential, rules, register) as calls,
            serving_https(access, readers, calls),
            serving_console(stores, credential, witness, calls, worker.activity),
        ):
            threading.Thread(target=worker.run, args=(stop,), daemon=True).start()
            threading.Thread(target=scheduler.run, daemon=True).start()
            threading.Thread(target=repeat_until, args=(stop, withdrawals.exchange), daemon=True).start()
            while not stop.wait(BUDGET_SECONDS):
                if config.metrics:
                    _show_state(stores, gauges)


def _show_state(stores: SiloStores, gauges: BudgetGauges) -> None:
    try:
        AWAITING.set(bool((job := stores.jobs.unfinished()) and job.awaits))
        gauges.show(stores.site.ledger.statuses(stores.policy().populations))
    except ReticentError as error:
        log.warning("the budget's metrics are out of date: %s", error)
