import threading
import time
from contextlib import contextmanager, suppress

import pytest

from reticent.errors import UnavailableError
from reticent.federation.analyst import Analyst
from reticent.identity import Role
from reticent.settings.service import AggregatorConfig, AnalystConfig, Host
from reticent.simulation.ports import free_addresses
from reticent_aggregator.service import run


@pytest.fixture(scope="session")
def serve_aggregator():
    """The real service, on a thread. Gives its `Host` and its metrics' address."""

    @contextmanager
    def serve(members, **settings):
        listen, metrics = free_addresses(2)
        pki, stop = members.pki("host"), threading.Event()
        config = AggregatorConfig(
            pki=pki, state=pki.parent / Role.AGGREGATOR, listen=listen, metrics=metrics, **settings
        )
        thread = threading.Thread(target=run, args=(config, stop))
        thread.start()
        host = Host(name="host", address=listen)
        try:
            analyst = Analyst(AnalystConfig(pki=pki, host=host))
            for _ in range(600):
                with suppress(UnavailableError):
                    analyst.jobs()
                    break
                time.sleep(0.05)
            yield host, metrics
        finally:
            stop.set()
            thread.join()

    return serve
