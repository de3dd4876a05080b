"""Runs jobs, adds ciphertexts, relays sealed messages and collects verdicts. It holds no key."""
