"""gRPC as every service speaks it: mutual TLS, a rule for each method, and one table of errors."""
