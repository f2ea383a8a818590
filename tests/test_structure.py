"""The shape of the package. The order of its folders is a contract in pyproject.toml."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MOST_FILES = 13


def modules_in(top):
    return [path.relative_to(ROOT / top) for path in (ROOT / top).rglob("*.py")]


def test_no_modules_import_each_other_even_inside_functions():
    graph = pytest.importorskip("grimp").build_graph("amr", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()  # Raises a CycleError that names the modules.


@pytest.mark.parametrize("top", ["amr", "tests"])
def test_no_folder_is_crowded(top):
    counts = Counter(path.parent for path in modules_in(top) if path.stem != "__init__")
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_each_folder_of_tests_is_named_after_one_of_the_package():
    tested = {path.parent for path in modules_in("tests") if path.stem.startswith("test_")}
    assert tested - {path.parent for path in modules_in("amr")} == {Path("examples")}
