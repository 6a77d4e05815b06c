"""Record the names that the portal and the notifier pass to their libraries.

Python imports this module at startup when its directory is on PYTHONPATH. It patches only Jinja,
itsdangerous and FastAPI, so it does not depend on any paperwake identifier.
"""

import functools
import os
import sys
from pathlib import Path

TEMPLATE_DIRECTORIES = {"portal": "portal", "notifier": "mail"}


@functools.cache
def record_name(kind, name):
    with Path(os.environ["CONTRACT_TRACE_FILE"]).open("a", encoding="utf-8") as file:
        file.write(f"{kind}\t{name}\n")


def patch_jinja(directory):
    from jinja2 import Environment, Template, Undefined
    from jinja2.defaults import DEFAULT_NAMESPACE

    original_render = Template.render
    original_get_template = Environment.get_template
    original_getattr = Environment.getattr

    def render(template, *args, **kwargs):
        for variable in dict(*args, **kwargs):
            record_name("templates", f"{directory}/{template.name} receives {variable}")
        for variable in template.environment.globals.keys() - DEFAULT_NAMESPACE.keys():
            record_name("templates", f"{directory}/* receives {variable}")
        return original_render(template, *args, **kwargs)

    def get_template(environment, name, *args, **kwargs):
        record_name("rendered_templates", f"{directory}/{name}")
        return original_get_template(environment, name, *args, **kwargs)

    def get_attribute(environment, owner, attribute):
        value = original_getattr(environment, owner, attribute)
        if isinstance(value, Undefined):
            record_name("undefined_attributes", f"{type(owner).__name__}.{attribute}")
        else:
            record_name("templates", f"{directory}/* resolves .{attribute}")
        return value

    Template.render = render
    Environment.get_template = get_template
    Environment.getattr = get_attribute


def patch_itsdangerous():
    from itsdangerous import Serializer

    original_dumps = Serializer.dumps

    def dumps(serializer, value, salt=None):
        record_name("signing_salts", salt or serializer.salt.decode())
        return original_dumps(serializer, value, salt)

    Serializer.dumps = dumps


def expose_openapi_document():
    from fastapi import FastAPI

    original_init = FastAPI.__init__

    def initialize(app, **options):
        original_init(app, **options | {"openapi_url": "/openapi.json"})

    FastAPI.__init__ = initialize


if "serve" in sys.orig_argv:
    service = sys.orig_argv[sys.orig_argv.index("serve") + 1]
    if service in TEMPLATE_DIRECTORIES:
        patch_jinja(TEMPLATE_DIRECTORIES[service])
        patch_itsdangerous()
    if service == "portal":
        expose_openapi_document()
