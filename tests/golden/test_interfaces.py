"""What programs rely on: the OpenAPI file and the Python package's signatures."""

import ast

from support.golden import assert_golden
from support.programs import ROOT

PACKAGE = ROOT / "tools/python/ndpipe"


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def signature(node, indent=""):
    """The lines that declare a function, a class or a field, without bodies or private parts."""
    if isinstance(node, ast.AnnAssign) and is_public(ast.unparse(node.target)):
        yield indent + ast.unparse(node)
    if not isinstance(node, ast.FunctionDef | ast.ClassDef) or not is_public(node.name):
        return
    yield from (f"{indent}@{ast.unparse(decorator)}" for decorator in node.decorator_list)
    if isinstance(node, ast.FunctionDef):
        returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        yield f"{indent}def {node.name}({ast.unparse(node.args)}){returns}"
        return
    yield f"{indent}class {node.name}({', '.join(map(ast.unparse, node.bases))})"
    for member in node.body:
        yield from signature(member, indent + "    ")


def test_the_python_signatures():
    statements = ast.parse((PACKAGE / "__init__.py").read_text()).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports for alias in node.names}
    (exported,) = [node.value for node in statements if isinstance(node, ast.Assign)]
    lines = []
    for name in ast.literal_eval(exported):
        module = ast.parse((PACKAGE / f"{modules[name]}.py").read_text())
        (node,) = [node for node in module.body if getattr(node, "name", None) == name]
        lines += [*signature(node), ""]
    assert_golden("python.txt", "\n".join(lines))


def test_the_openapi_file():
    (file,) = ROOT.glob("agent/**/openapi.yaml")
    assert_golden("openapi.yaml", file.read_text())
