"""The one reader of users' files, and the preparation of their records for training."""

from reticent.records.preparation import Prepared, prepare
from reticent.records.reading import read_records
from reticent.records.record import Record

__all__ = ["Prepared", "Record", "prepare", "read_records"]
