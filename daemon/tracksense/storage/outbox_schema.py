"""The tables of the outbox database, their migrations and their verification."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from tracksense.errors import UserError

# Script N converts format N to format N + 1. Format 0 is an empty database.
MIGRATIONS = (
    """
    CREATE TABLE stream (id TEXT NOT NULL);
    CREATE TABLE sequences (topic TEXT PRIMARY KEY, last INTEGER NOT NULL);
    CREATE TABLE open_runs (
        run_id TEXT PRIMARY KEY, source TEXT NOT NULL, vin TEXT,
        started_at TEXT, clock_synced INTEGER NOT NULL, boot_id TEXT, uptime_s REAL,
        attempts INTEGER NOT NULL  -- of recovery
    );
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        topic TEXT NOT NULL,  -- the last level only: the rest follows the config
        run_id TEXT NOT NULL, sequence INTEGER NOT NULL, payload TEXT NOT NULL,
        boot_id TEXT, uptime_s REAL,  -- set while the payload's start time may still be corrected
        state TEXT NOT NULL DEFAULT 'waiting',  -- or parked, sent or damaged
        reason TEXT, sent_at REAL
    );
    CREATE INDEX messages_by_state ON messages (state, id);
    CREATE INDEX messages_by_run ON messages (run_id);
    CREATE INDEX messages_by_age ON messages (sent_at);
    CREATE TABLE uploads (run_id TEXT PRIMARY KEY, name TEXT NOT NULL, pcm_sha256 TEXT NOT NULL);
    CREATE TABLE commands (n INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL);
    INSERT INTO stream VALUES ('{stream_id}');
    """,
    """
    ALTER TABLE stream ADD COLUMN pending_vin TEXT;
    ALTER TABLE open_runs ADD COLUMN vin_age_s REAL;
    ALTER TABLE messages ADD COLUMN stream_id TEXT;
    ALTER TABLE messages ADD COLUMN checksum INTEGER;
    """,
)
FORMAT_VERSION = len(MIGRATIONS)


def prepare_database(db: sqlite3.Connection, path: Path | str) -> bool:
    """Verify a database and migrate it to `FORMAT_VERSION`. Return whether it was empty.

    Raises
    ------
    sqlite3.DatabaseError
        If it is damaged; the subclass `sqlite3.OperationalError` if the disk fails.
    """
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path}: written by a newer tracksense (format {version}, expected {FORMAT_VERSION}); "
            "upgrade tracksense"
        )
    with closing(sqlite3.connect(":memory:")) as reference:
        reference.executescript("".join(MIGRATIONS[:version]))
        if _list_columns(db) != _list_columns(reference):
            raise sqlite3.DatabaseError(f"the tables differ from those of format {version}")
    if not _is_consistent(db):
        _repair_indexes(db)
    if version < FORMAT_VERSION:
        script = "".join(MIGRATIONS[version:]).format(stream_id=uuid.uuid4())
        db.executescript(f"BEGIN; {script} PRAGMA user_version={FORMAT_VERSION}; COMMIT")
    return bool(version == 0)


def _list_columns(db: sqlite3.Connection) -> list[tuple[object, ...]]:
    return db.execute(
        "SELECT tables.name, columns.*"
        " FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns ORDER BY 1, columns.cid"
    ).fetchall()


def _is_consistent(db: sqlite3.Connection) -> bool:
    return db.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]


def _repair_indexes(db: sqlite3.Connection) -> None:
    """Recover from damage to an indexed value. A message whose state is unreadable is sent again."""
    db.executescript(
        "REINDEX; UPDATE messages SET state = 'waiting'"
        " WHERE state NOT IN ('waiting', 'parked', 'sent', 'damaged')"
    )
    if not _is_consistent(db):
        raise sqlite3.DatabaseError("the integrity check failed")
