"""JSON logs and /metrics. Neither ever holds a record."""
