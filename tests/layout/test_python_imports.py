"""No Python package has an import cycle. Imports inside functions count too."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

PYTHON = Path(__file__).resolve().parents[2] / "python"


def import_graph(root):
    """Maps each module under `root` to the modules under `root` that it imports."""
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for pattern in ("*.py", "*.pyi")
        for path in root.rglob(pattern)
    }
    graph = {}
    for module, path in files.items():
        package = ".".join(path.parent.relative_to(root).parts)
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                # `from a import b` imports the module a.b if there is one, and otherwise a.
                names = (f"{source}.{alias.name}" for alias in node.names)
                imported |= {name if name in files else source for name in names}
        graph[module] = imported & files.keys()
    return graph


def modules_in_a_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_no_package_has_an_import_cycle():
    graph = import_graph(PYTHON)
    assert "sluice.dask.worker._agent" in graph["sluice.dask._preload"]
    assert modules_in_a_cycle(graph) == set()


@pytest.mark.parametrize(
    ("source", "cycle"),
    [
        ("import os", set()),
        ("import p.a", {"p.a", "p.sub.b"}),
        ("from p import a", {"p.a", "p.sub.b"}),
        ("from ..a import name", {"p.a", "p.sub.b"}),
        ("def f():\n    from p.a import name", {"p.a", "p.sub.b"}),
        ("from p import name", {"p", "p.a", "p.sub.b"}),
    ],
)
def test_a_cycle_is_found(tmp_path, source, cycle):
    (tmp_path / "p/sub").mkdir(parents=True)
    (tmp_path / "p/__init__.py").write_text("from p.a import name")
    (tmp_path / "p/a.py").write_text("from p.sub import b")
    (tmp_path / "p/sub/b.py").write_text(source)
    assert modules_in_a_cycle(import_graph(tmp_path)) == cycle
