"""The benchmarks take too long to run here, but they must not lose what they import."""

import ast
from pathlib import Path
from pkgutil import resolve_name

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


def names_from_the_package(script):
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("napari_multiproto"):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "mp":
            yield f"napari_multiproto.{node.attr}"


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_a_benchmark_uses_only_names_that_exist(script):
    assert all(resolve_name(name) is not None for name in names_from_the_package(script))
