import json
import sqlite3
from contextlib import closing

import pytest

from tracksense.errors import UserError
from tracksense.storage.outbox import FILE_NAME, Outbox, to_json
from tracksense.storage.outbox_schema import FORMAT_VERSION


def test_payload_is_ascii_so_that_no_code_page_corrupts_it():
    result = {"surface": "pavé 🚗", "start_s": 1e-05, "vin": None}
    assert to_json(result).isascii() and json.loads(to_json(result)) == result


def test_newer_format_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.execute(f"PRAGMA user_version={FORMAT_VERSION + 1}")
    with pytest.raises(UserError, match="newer tracksense"):
        Outbox(tmp_path / FILE_NAME)
