"""The short form of tests/benchmarks/faults.py, whose trials make their own assertions."""

from benchmarks import faults


def test_kills_lose_no_run_and_change_no_result():
    assert faults.run_kills(6)["runs"] >= 2


def test_power_cut_loses_less_than_two_seconds():
    assert faults.run_power_cuts(1)["max audio lost s"] < 2


def test_power_cut_before_a_lap_is_detected_reports_its_vin():
    assert faults.run_vin_power_cuts(1)["power cuts"] == 1


def test_kills_neither_lose_nor_duplicate_a_vin():
    assert faults.run_vins(4)["VINs"] >= 4


def test_vin_of_a_missed_lap_is_reported_and_goes_to_no_other_car():
    assert faults.run_missed_laps(3)["missed laps"] == 3


def test_damaged_or_deleted_outbox_loses_no_result():
    assert faults.run_damage(2)["results"] == 20


def test_backlog_stays_on_disk_and_drains_in_order():
    assert faults.run_backlog(1000)["results"] == 1000


def test_recorders_share_a_broker():
    assert faults.run_fleet(4)["results"] == 20


def test_memory_threads_and_descriptors_do_not_grow():
    assert faults.run_endurance(300, model=None)["runs"] == 300
