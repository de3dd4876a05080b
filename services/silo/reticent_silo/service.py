"""The silo service. It dials the aggregator, and listens only for its own auditor and readers."""

import threading
from functools import partial

from reticent.identity import Caller, Credential, Role
from reticent.identity.caller import ASKING_ROLES
from reticent.inference import Inference
from reticent.inference.remote import METHODS
from reticent.rounds.journal import MIGRATIONS
from reticent.rounds.link import GrpcLink
from reticent.rpc.server import serving
from reticent.serving import Access, ServedInference, serving_https
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent.settings.serving import ModelServing
from reticent.storage.database import Database
from reticent.storage.lock import sole_use
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_silo.audit_desk import AuditDesk
from reticent_silo.catalogue import Catalogue, finished_runs
from reticent_silo.later_audits import Reviewer
from reticent_silo.membership import Silo
from reticent_silo.readers import Readers
from reticent_silo.site_state import SiteState
from reticent_silo.worker import Worker

CONFIG = SiloConfig


def run(config: SiloConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.SILO)
    name = credential.principal.institution
    load_settings(config.site, SitePolicy)
    with sole_use(config.state):
        link, desk = GrpcLink(config.host, credential), AuditDesk(config.auditor, credential)
        site = SiteState(config.site_state or config.state, name)
        database = Database(config.state / "journal.sqlite", MIGRATIONS)
        worker = Worker(Silo(config, credential, site, database, link, desk), link)
        settings = config.serving or ModelServing()
        catalogue = Catalogue(partial(finished_runs, config.state), credential.trust, settings)
        reviewer = Reviewer(config.state, credential, desk, stop)
        access, readers = Access(settings, credential), Readers(catalogue, settings.readers)

        def find(caller: Caller, model: str) -> Inference:
            return desk.find(model) if caller.role == Role.AUDITOR else readers.find(caller, model)

        rules = dict.fromkeys(METHODS, access.rule(Role.AUDITOR, *(ASKING_ROLES if config.serving else ())))
        register = partial(add_InferenceServiceServicer_to_server, ServedInference(access, find))
        with serving(config, credential, rules, register), serving_https(access, readers):
            threading.Thread(target=worker.run, args=(stop,), daemon=True).start()
            threading.Thread(target=reviewer.run, daemon=True).start()
            stop.wait()
