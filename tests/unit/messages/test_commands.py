import pytest

from tracksense.messages.commands import extract_command_id, parse_command


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (b"", "Invalid JSON"),
        (b"[" * 4000, "Invalid JSON"),
        (b" " * 4097, "has 4097 bytes; the limit is 4096"),
        (b'"start"', "object"),
        (b'{"action": "START"}', "action: "),
        (b'{"action": "start", "VIN": "A"}', 'VIN: unknown field; did you mean "vin"'),
        (b'{"action": "start", "speed": 1}', "speed: unknown field; the fields are action, id, vin"),
        (b'{"action": "start", "vin": "A\\nB"}', "vin: must not contain control characters"),
        (b'{"action": "start", "vin": 17}', "vin: "),
        (b'{"action": "stop", "vin": "A"}', "stop takes no vin"),
        (b'{"action": "vehicle"}', "needs a vin"),
        (b'{"action": "resend"}', "either"),
        (b'{"action": "resend", "from_sequence": 99999999999999999999}', "from_sequence: "),
        (b'{"action": "stop", "id": "\\ud800"}', "Invalid JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_command_gets_a_reason(payload, expected):
    with pytest.raises(ValueError, match=expected):
        parse_command(payload)
    assert extract_command_id(payload) is None
