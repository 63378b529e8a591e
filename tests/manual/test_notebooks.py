"""The example notebooks, and interrupts, in a real Jupyter kernel."""

import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.notebook

NOTEBOOKS = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))
SETUP = """
import random
import factfold as ff

random.seed(0)
b = ff.GraphBuilder()
values = [b.input("x", [50]).exp()]
for _ in range(300):
    inputs = [random.choice(values[-40:]).sum() for _ in range(2)]
    values.append(b.full([random.randint(1, 999)], 1.0) * inputs[0] * inputs[1])
graph = b.build(values[-1])
ff.plan(graph, "90%", keep_order=True, work_limit=500_000, progress=False)
long_sum = sum(ff.call("f", ff.var(f"v{n}")) for n in range(30))
"""
STILL_WORKS = "assert ff.prove('((uint8)x | (uint8)y) >= x') and ff.explain(long_sum).egraph"
ENDLESS = {
    "Z3": "ff.prove('x*x*x + y*y*y + z*z*z != 33', work_limit=2**32 - 1)",
    "egglog": "while True: ff.simplify(long_sum, effort=ff.Effort(iterations=99, nodes=50_000))",
    **{
        f"the annealer and {backend}": "assert 'interrupted' == ff.plan("
        f"graph, '60%', keep_order=True, time_limit=600, backend='{backend}').stop_reason"
        for backend in ("cpsat", "z3")
    },
}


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


def test_an_interrupt_ends_each_solver_and_leaves_the_kernel_usable():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    try:
        client.execute(SETUP)
        assert client.get_shell_msg(timeout=120)["content"]["status"] == "ok"
        for solver, code in ENDLESS.items():
            client.execute(code, stop_on_error=False)
            time.sleep(2)
            manager.interrupt_kernel()
            reply = client.get_shell_msg(timeout=30)["content"]
            assert reply.get("ename") == (None if "plan" in code else "KeyboardInterrupt"), solver
            client.execute(STILL_WORKS)
            assert client.get_shell_msg(timeout=30)["content"]["status"] == "ok", solver
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
