"""Runs jobs round by round, adds ciphertexts, relays sealed messages and collects verdicts. It holds no key."""
