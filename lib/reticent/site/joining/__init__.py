"""Joining a consortium: a member's request, the host's answer, and what each side changes on reading one."""
