"""The Jinja environment. An operator's template directory may override any template."""

from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PackageLoader, select_autoescape

from paperwake.shared.settings import Settings


def create_template_environment(settings: Settings, package: str, subdirectory: str) -> Environment:
    """Load templates from `PAPERWAKE_TEMPLATES`/`subdirectory` first, and then from `package`."""
    override_loaders = (
        [FileSystemLoader(settings.templates / subdirectory)] if settings.templates else []
    )
    environment = Environment(
        loader=ChoiceLoader([*override_loaders, PackageLoader(package)]),
        autoescape=select_autoescape(["html", "xml"]),
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["library"] = settings.library_name
    return environment
