"""The silo service. It dials the aggregator; its one port is for its own auditor."""

import threading
from functools import partial

from reticent.identity import Credential, Role
from reticent.inference.remote import METHODS, InferenceServicer
from reticent.rounds.journal import MIGRATIONS
from reticent.rounds.link import GrpcLink
from reticent.rpc.guard import Rule
from reticent.rpc.server import serving
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent.storage.database import Database
from reticent.storage.lock import sole_use
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_silo.audit_desk import AuditDesk
from reticent_silo.membership import Silo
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
        rules = dict.fromkeys(METHODS, Rule((Role.AUDITOR,), name))
        register = partial(add_InferenceServiceServicer_to_server, InferenceServicer(desk.find))
        with serving(config, credential, rules, register):
            threading.Thread(target=worker.run, args=(stop,), daemon=True).start()
            stop.wait()
