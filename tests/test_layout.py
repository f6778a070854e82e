"""Imports point one way, as docs/architecture.md draws them."""

import ast
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT

# A file imports only from its package and from earlier ones.
ORDER = [
    *(
        f"scenegen.{package}"
        for package in [
            "support",
            "settings",
            "classes",
            "fields",
            "acoustics",
            "recipe",
            "bank",
            "cluster",
            "measured",
        ]
    ),
    *(
        f"scenegen.{package}"
        for package in [
            "scene",
            "sampling",
            "targets",
            "rendering",
            "datasets",
            "store",
            "streams",
            "dcase",
            "exports",
            "viewing",
            "jobs",
        ]
    ),
    *(f"scenegen.{package}" for package in ["commands", "cli", "run", "__main__"]),
    *(
        f"said.{package}"
        for package in ["devices", "evaluation", "spectral", "checkpoints", "training", "seld", "model", "imaging"]
    ),
    *(f"said.{package}" for package in ["commands", "cli", "__main__"]),
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("scenegen", "said")
    for path in (ROOT / package).rglob("*.py")
}


def list_imports(path):
    """Yield every imported module, including imports within functions and those for type checkers."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES or name == "scenegen.__version__" else node.module for name in names)


IMPORTS = {module: set(list_imports(path)) for module, path in FILES.items() if "." in module}


def get_package(module):
    return ".".join(module.split(".")[:2])


def find_importers(library):
    """Return the packages of scenegen that import `library`."""
    modules = (
        module for module, names in IMPORTS.items() if any(f"{name}.".startswith(f"{library}.") for name in names)
    )
    return {get_package(module).removeprefix("scenegen.") for module in modules if module.startswith("scenegen")}


def test_modules_import_only_from_earlier_packages():
    for module, names in IMPORTS.items():
        for name in names & IMPORTS.keys():
            assert ORDER.index(get_package(name)) <= ORDER.index(get_package(module)), f"{module} imports {name}"
        assert module.startswith("said") or "scenegen" not in names, f"{module} imports the top-level package"


def test_imports_are_acyclic():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= IMPORTS.keys()


@pytest.mark.parametrize(("library", "package"), [("ray", "cluster"), ("matplotlib", "viewing"), ("torch", "streams")])
def test_a_heavy_library_is_imported_by_one_package(library, package):
    assert find_importers(library) == {package}


@pytest.mark.parametrize("module", ["pathlib", "scenegen.classes"])
def test_acoustics_is_independent_of_files_or_classes(module):
    assert "acoustics" not in find_importers(module)
