"""Template files, and the blocks, macros, variables and attributes in their source."""

from jinja2 import Environment, meta, nodes


def list_template_names(prefix, directory):
    for path in directory.iterdir():
        name = f"{prefix}/{path.name}"
        tree = Environment().parse(path.read_text(encoding="utf-8"))
        yield name
        yield from (f"{name} block {block.name}" for block in tree.find_all(nodes.Block))
        for macro in tree.body:  # only top-level macros can be imported
            if isinstance(macro, nodes.Macro):
                yield f"{name} macro {macro.name}"
                for index, parameter in enumerate(macro.args):
                    yield f"{name} macro {macro.name} parameter {index} {parameter.name}"
        imported_names = {node.target for node in tree.find_all(nodes.Import)}
        variables = meta.find_undeclared_variables(tree) - imported_names
        yield from (f"{prefix}/* reads {variable}" for variable in variables)
        for attribute in tree.find_all(nodes.Getattr):
            yield f"{prefix}/* reads {format_attribute_path(attribute, variables)}"


def format_attribute_path(node, variables):
    """Omit a root that is local to the template, since its name is not external."""
    if isinstance(node, nodes.Getattr):
        return f"{format_attribute_path(node.node, variables)}.{node.attr}"
    return node.name if isinstance(node, nodes.Name) and node.name in variables else ""
