import logging

from reticent.monitoring.logs import log_fault


def test_an_unforeseen_error_is_logged_without_its_text(caplog):
    record = "Ada Quill, MRN 5512907"
    try:
        int(record)
    except ValueError as error:
        assert record in str(error)
        summary = log_fault(logging.getLogger("reticent"), error)
    assert summary == "internal error (ValueError)"
    assert "test_logs.py" in caplog.text and "Quill" not in caplog.text
