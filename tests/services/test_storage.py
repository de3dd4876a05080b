import pytest

from reticent.errors import InputError, RunError
from reticent.storage.blobs import BlobStore
from reticent.storage.database import Database
from reticent.storage.documents import VersionedJson

FIRST = ("CREATE TABLE notes (text TEXT)",)
SECOND = ("ALTER TABLE notes ADD COLUMN seen INTEGER DEFAULT 7",)


def test_an_older_database_is_migrated_whole_and_a_newer_one_refused(tmp_path):
    Database(tmp_path / "db", [FIRST]).write("INSERT INTO notes VALUES ('kept')")
    assert Database(tmp_path / "db", [FIRST, SECOND]).read("SELECT * FROM notes") == [("kept", 7)]
    with pytest.raises(InputError, match=r"has format 2.*upgrade"):
        Database(tmp_path / "db", [FIRST])


def test_a_newer_document_is_refused(tmp_path):
    (tmp_path / "doc").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"has format 2.*upgrade"):
        VersionedJson.read(tmp_path / "doc")


def test_damage_is_named_and_never_read_as_data(tmp_path):
    blobs = BlobStore(tmp_path / "blobs")
    digest = blobs.put(b"weights")
    for path in (tmp_path / "blobs" / digest.hex(), tmp_path / "db", tmp_path / "doc"):
        path.write_bytes(b"not what was written" * 100)
    for read in (
        lambda: blobs.get(digest),
        lambda: Database(tmp_path / "db", [FIRST]),
        lambda: VersionedJson.read(tmp_path / "doc"),
    ):
        with pytest.raises(RunError, match="damaged"):
            read()
