"""Imports follow the order that docs/architecture.md gives."""

import ast
import re

from support import ROOT

SOURCE = ROOT / "src" / "tensorpiece"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_point_up_the_list():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.split("## Layout")[1].split("\n## ")[0]
    order = re.findall(r"`(\w+)(?:/|\.py)`", "".join(re.findall(r"^\|[^|]*", table, re.M)))
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"}:
        part = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for package, *inner in imports(path):
            if package == "tensorpiece":
                assert order.index(inner[0]) <= order.index(part), f"{path} imports {inner[0]}"
            assert package != "transformers" or path.parent.name == "loading", path
