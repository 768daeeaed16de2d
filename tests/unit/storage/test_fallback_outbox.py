import json
import os
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tracksense import clock
from tracksense.storage.fallback_outbox import FallbackOutbox
from tracksense.storage.outbox import FILE_NAME, Outbox, RunRecord

DAY_S = 86400


@pytest.fixture
def outbox(tmp_path):
    with closing(FallbackOutbox(tmp_path)) as outbox:
        yield outbox


def add_result(outbox, run):
    outbox.add_message("segments", run, lambda _, sequence: {"sequence": sequence, "clock_synced": False})


def raise_disk_full(*_):
    error = sqlite3.OperationalError("database or disk is full")
    error.sqlite_errorcode = sqlite3.SQLITE_FULL
    raise error


def test_delivered_results_are_kept_30_days_and_others_indefinitely(outbox, monkeypatch):
    run_ids = "delivered", "parked", "waiting"
    for run_id in run_ids:
        add_result(outbox, RunRecord(run_id))
    outbox.mark_delivered(outbox.get_next_entry())
    outbox.mark_parked(outbox.get_next_entry(), "Not authorized")

    uptime_s = clock.get_uptime_s()
    for days, expected in ((29, [True] * 3), (31, [False, True, True])):
        monkeypatch.setattr(clock, "get_uptime_s", lambda days=days: uptime_s + days * DAY_S)
        outbox.apply_retention()
        assert list(map(outbox.has_result, run_ids)) == expected
    add_result(outbox, RunRecord("next"))
    assert outbox.get_last_sequences() == {"segments": 4}


def test_start_time_is_corrected_once_and_only_within_its_boot(outbox, monkeypatch):
    add_result(
        outbox, RunRecord("this boot", boot_id=clock.get_boot_id(), uptime_s=clock.get_uptime_s() - 60)
    )
    add_result(outbox, RunRecord("last boot", boot_id="another", uptime_s=5))
    monkeypatch.setattr(clock, "is_synced", lambda: True)
    monkeypatch.setattr(time, "time", lambda: 1_798_761_660.5)  # 2027-01-01T00:01:00.5Z

    entry = outbox.get_next_entry()
    assert json.loads(entry.payload)["started_at"].startswith(("2027-01-01T00:00:0", "2026-12-31T23:59:5"))
    monkeypatch.setattr(time, "time", lambda: 1_900_000_000.0)
    assert outbox.get_next_entry().payload == entry.payload
    outbox.mark_delivered(entry)
    assert json.loads(outbox.get_next_entry().payload) == {"sequence": 2, "clock_synced": False}


def test_rejection_that_a_full_disk_cannot_store_is_reported_and_retried(outbox, monkeypatch):
    add_result(outbox, RunRecord("rejected"))
    monkeypatch.setattr(Outbox, "set_delivery_state", raise_disk_full)
    outbox.mark_parked(outbox.get_next_entry(), "Not authorized")
    assert outbox.get_next_entry() is None
    assert (outbox.count_parked(), outbox.get_parked_reason()) == (1, "Not authorized")
    outbox.retry_parked()
    assert (outbox.get_next_entry().run_id, outbox.count_parked()) == ("rejected", 0)


def test_wall_clock_step_purges_no_history(tmp_path, monkeypatch):
    with closing(FallbackOutbox(tmp_path)) as outbox:
        add_result(outbox, RunRecord("delivered"))
        drain_payloads(outbox)
        monkeypatch.setattr(time, "time", lambda: 4e9)
        outbox.apply_retention()
    with closing(FallbackOutbox(tmp_path)) as outbox:
        outbox.apply_retention()
        assert outbox.requeue(None, 1, None) == 1


def test_resend_of_results_selects_no_notices(outbox):
    for topic in ("segments", "missed", "recording"):
        outbox.add_message(topic, RunRecord(topic), lambda *_, topic=topic: {"topic": topic})
    drain_payloads(outbox)
    for topic, expected in ((None, "segments"), ("missed", "missed")):
        outbox.requeue(topic, 1, None)
        assert [json.loads(payload)["topic"] for payload in drain_payloads(outbox)] == [expected]
    assert not outbox.has_result("missed")


def drain_payloads(outbox):
    payloads = []
    while entry := outbox.get_next_entry():
        payloads.append(entry.payload)
        outbox.mark_delivered(entry)
    return payloads


def create_backlog(outbox):
    """Queue three messages, and return their payloads."""
    for index in range(3):
        outbox.add_message(
            "segments", RunRecord(f"run-{index}"), lambda _, sequence: {"vin": f"CAR{sequence}"}
        )
    return ['{"vin":"CAR1"}', '{"vin":"CAR2"}', '{"vin":"CAR3"}']


@pytest.fixture
def backlog(tmp_path):
    with closing(FallbackOutbox(tmp_path)) as outbox:
        return create_backlog(outbox)


@pytest.mark.parametrize("damaged", [b'{"vin":"CAR6"}', b'{"vin":"CAR2#}', b'{"vin":"CAR\xb2"}'])
@pytest.mark.parametrize("has_copy", [True, False])
def test_damaged_payload_is_never_sent_and_blocks_no_other(tmp_path, backlog, damaged, has_copy):
    path = tmp_path / FILE_NAME
    path.write_bytes(path.read_bytes().replace(backlog[1].encode(), damaged))
    if not has_copy:
        shutil.rmtree(tmp_path / "undelivered")
    with closing(FallbackOutbox(tmp_path)) as outbox:
        assert drain_payloads(outbox) == [backlog[0], backlog[2], *[backlog[1]] * has_copy]
        assert [message.run_id for message in outbox.damaged_messages] == ([] if has_copy else ["run-1"])
        assert "segments message 2" in outbox.errors[0]
        assert outbox.requeue(None, 1, None) == 2 + has_copy


def test_no_flipped_bit_in_the_database_loses_or_changes_a_message(tmp_path, backlog):
    contents = (tmp_path / FILE_NAME).read_bytes()
    # The format version, in bytes 60 to 63, cannot be told from that of a later release.
    offsets = [offset for offset, byte in enumerate(contents) if byte and not 60 <= offset < 64]
    rng = random.Random(0)
    for offset in rng.sample(offsets, 60):
        directory = tmp_path / f"flip-{offset}"
        shutil.copytree(tmp_path / "undelivered", directory / "undelivered")
        damaged = bytearray(contents)
        damaged[offset] ^= 1 << rng.randrange(8)
        (directory / FILE_NAME).write_bytes(damaged)
        with closing(FallbackOutbox(directory)) as outbox:
            outbox.verify_file()
            outbox.add_message("segments", RunRecord("new"), lambda *_: {})
            outbox.verify_file()
            outbox.apply_retention()
            assert set(drain_payloads(outbox)) == {*backlog, "{}"}, offset
        shutil.rmtree(directory)


LOSSES = [os.unlink, lambda path: os.truncate(path, 0)]


@pytest.mark.parametrize("lose_file", LOSSES, ids=["deleted", "emptied"])
def test_database_lost_before_the_start_is_reported_and_its_backlog_restored(tmp_path, backlog, lose_file):
    lose_file(tmp_path / FILE_NAME)
    with closing(FallbackOutbox(tmp_path)) as outbox:
        assert "was deleted or emptied; 3 undelivered" in outbox.errors[0]
    with closing(FallbackOutbox(tmp_path)) as outbox:
        assert (drain_payloads(outbox), outbox.errors) == (backlog, [])
    assert list((tmp_path / "undelivered").iterdir()) == []


@pytest.mark.parametrize("lose_file", LOSSES, ids=["deleted", "emptied"])
def test_database_lost_while_open_is_replaced_with_its_backlog_and_state(tmp_path, lose_file):
    with closing(FallbackOutbox(tmp_path)) as outbox:
        outbox.pending_vin, backlog = "NEXT", create_backlog(outbox)
        outbox.apply_retention()
        in_flight = outbox.get_next_entry()
        lose_file(tmp_path / FILE_NAME)
        outbox.verify_file()
        outbox.mark_delivered(in_flight)
        assert "was deleted or emptied" in outbox.errors[0]
    with closing(FallbackOutbox(tmp_path)) as outbox:
        assert (drain_payloads(outbox), outbox.pending_vin) == (backlog, "NEXT")


def test_first_start_reports_no_error(outbox):
    outbox.verify_file()
    assert outbox.errors == []
