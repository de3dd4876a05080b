"""Backups, and the auditor's copy of what restoring one must not undo."""
