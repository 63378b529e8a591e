"""The example notebooks, and interrupts, in a real Jupyter kernel."""

import json
from pathlib import Path

import pytest

from benchmarks.responsiveness import ENDLESS, interrupt_each_solver

pytestmark = pytest.mark.notebook

NOTEBOOKS = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_shows_its_results(path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, timeout=300)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A page that fails to render leaves an error among the outputs, and the run goes on.
            assert cell.outputs and all(o.output_type != "error" for o in cell.outputs), cell.source


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_ships_with_its_outputs(path):
    cells = json.loads(path.read_bytes())["cells"]
    assert all(cell["outputs"] for cell in cells if cell["cell_type"] == "code")


def test_an_interrupt_ends_each_solver_and_leaves_the_kernel_usable():
    outcomes = {solver: is_usable for solver, _, is_usable in interrupt_each_solver(tries=1)}
    assert outcomes == dict.fromkeys(ENDLESS, True)
