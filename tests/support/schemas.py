import functools
import json
from pathlib import Path

import jsonschema

CONTRACT = Path(__file__).parents[2] / "docs" / "contract"


@functools.cache
def load_validator(topic):
    schema = json.loads((CONTRACT / f"{topic}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def validate_messages(subscriber, *topics):
    """Validate all messages received on these topics. Each topic must have at least one."""
    for topic in topics:
        for message in subscriber.wait_until(lambda topic=topic: subscriber.get_messages(topic)):
            load_validator(topic).validate(message)
