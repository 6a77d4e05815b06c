"""Commands, options and option values, parsed from `--help`."""

import re

from tests.support.system import run_cli


def list_command_names(command=()):
    help_text = run_cli(*command, "--help").stdout
    prefix = " ".join(["paperwake", *command])
    yield prefix
    for option in re.finditer(r"(?m)^  (-\S.*?)(?:  |$)", get_section(help_text, "Options")):
        flags = re.findall(r"(?<!\S)--?[a-z][\w-]*", option[1])
        yield from (f"{prefix} {flag}" for flag in flags if flag != "--help")
        if choices := re.search(r"<(\S+\|\S+)>", option[1]):
            yield from (f"{prefix} {flags[0]} {choice}" for choice in choices[1].split("|"))
    for subcommand in re.findall(r"(?m)^  (\S+)", get_section(help_text, "Commands")):
        yield from list_command_names((*command, subcommand))


def get_section(help_text, heading):
    return help_text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
