"""Validates a parsed entry, returning a record or an error that names the invalid field."""

from pydantic import ValidationError

from paperwake.proto.v1 import catalogue_pb2
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.schema import Record, describe_validation_error


def validate_entry(entry: object) -> Record | RecordError:
    if isinstance(entry, RecordError):
        return entry
    try:
        if isinstance(entry, bytes):
            return Record.model_validate_json(entry)
        return Record.model_validate(entry)
    except ValidationError as error:
        first_error = error.errors(include_url=False, include_input=False)[0]
        return RecordError(*describe_validation_error(first_error["loc"], first_error["msg"]))


def convert_entry_to_record(entry: object, source: str) -> catalogue_pb2.Record | RecordError:
    record = validate_entry(entry)
    return record if isinstance(record, RecordError) else record.to_message(source)
