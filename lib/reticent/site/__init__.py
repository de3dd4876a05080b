"""One job at one institution, alone or federated: admission, preparation, training, audit and report."""
