"""The metrics of serving, which a service has from its start, whatever it goes on to load."""

from prometheus_client import Counter

from reticent.monitoring.metrics import init_labels

REQUESTS = Counter("reticent_https_requests", "HTTPS requests answered", ["route", "status"])
SERVER_CHECKS = Counter("reticent_inference_server_checks", "Checks of the inference server", ["result"])
init_labels(SERVER_CHECKS, ("pass", "fail"))
