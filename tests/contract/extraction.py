"""Collect every external name, by kind."""

from collections import defaultdict

from tests.contract import internals
from tests.contract.command_names import list_command_names
from tests.contract.system_names import list_system_names
from tests.contract.template_names import list_template_names

KINDS = (
    "commands",
    "features",
    "hash_inputs",
    "json_fields",
    "metrics",
    "openapi",
    "portal",
    "redis",
    "settings",
    "signing_salts",
    "templates",
)


def extract_names(scratch_directory):
    names_by_kind = defaultdict(set, list_system_names(scratch_directory))
    names_by_kind["commands"].update(list_command_names())
    names_by_kind["features"].update(internals.list_feature_names())
    names_by_kind["hash_inputs"].update(internals.list_hash_literals(), internals.list_hashes())
    names_by_kind["redis"].update(internals.list_redis_names())
    names_by_kind["settings"].update(internals.list_setting_names())
    for prefix, directory in internals.TEMPLATE_DIRECTORIES.items():
        names_by_kind["templates"].update(list_template_names(prefix, directory))
    return names_by_kind
