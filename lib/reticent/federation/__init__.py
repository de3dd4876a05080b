"""The encrypted round, as a silo runs it. The aggregator's half is `reticent_aggregator.round`."""
