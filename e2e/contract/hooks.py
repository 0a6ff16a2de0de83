"""Schemathesis hooks for NDJSON, and for the validation rules that JSON Schema cannot express."""

import itertools
import json
import re

import schemathesis
from schemathesis.core.failures import AcceptedNegativeData, Failure
from schemathesis.openapi.checks import RejectedPositiveData

NDJSON = "application/x-ndjson"

# A request that matches its schema may be rejected only with one of these errors.
EXPECTED_REJECTIONS = [
    "`cursor` is not from this list",
    "give only one of `before`, `after` and `around`",
    "a message id must be decimal digits, below 2\\^64",
    "must have 1 to 128 bytes",  # A schema counts characters.
    "must not be `.` or `..`",
    "invalid type: floating point `-?\\d+\\.0`",  # A schema accepts 1.0 as an integer.
    "this `nonce` created message \\d+, which has been deleted",
    # Imports:
    "a message needs an `id`, or else both",
    "`id` is 0, which names no message",
    "is before 1900|is in the future",
]

response_counter = itertools.count()


@schemathesis.serializer(NDJSON)
def write_line(context: schemathesis.SerializationContext, record: object) -> bytes:
    return record if isinstance(record, bytes) else json.dumps(record).encode() + b"\n"


@schemathesis.deserializer(NDJSON)
def read_line(context: schemathesis.DeserializationContext, response: schemathesis.Response) -> object:
    """The schema describes one line, so a different line of each response is validated."""
    lines = response.content.splitlines()
    return json.loads(lines[next(response_counter) % len(lines)])


@schemathesis.hook
def filter_failure(
    context: schemathesis.HookContext, failure: Failure, case: object, response: schemathesis.Response
) -> bool:
    if isinstance(failure, RejectedPositiveData):
        return not re.search("|".join(EXPECTED_REJECTIONS), response.text)
    if isinstance(failure, AcceptedNegativeData):
        # A batch of pages reports an invalid item inside a 200 response.
        return not re.search(r'^\{"pages":.*\{"error":', response.text)
    return True
