"""The one reader of users' files, and the preparation of their records for training."""

from reticent.records.partition import partition
from reticent.records.preparation import Prepared, declared_size, prepare
from reticent.records.reading import read_records
from reticent.records.record import Identifier, Record
from reticent.records.sources.formats import read_table
from reticent.records.table import Row, Table

__all__ = [
    "Identifier",
    "Prepared",
    "Record",
    "Row",
    "Table",
    "declared_size",
    "partition",
    "prepare",
    "read_records",
    "read_table",
]
