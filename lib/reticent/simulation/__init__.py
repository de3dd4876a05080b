"""A consortium of the real services, as processes on this machine."""
