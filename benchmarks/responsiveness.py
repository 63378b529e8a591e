"""Start-up, and interrupts in a real Jupyter kernel: ``python -m benchmarks.responsiveness``."""

import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.tables import print_targets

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


def interrupt_each_solver(tries: int) -> Iterator[tuple[str, float, bool]]:
    """Yield each solver's slowest stop, and whether it always ended rightly and could go on."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()

    def reply() -> dict[str, str]:
        return client.get_shell_msg(timeout=120)["content"]

    try:
        client.execute(SETUP)
        assert reply()["status"] == "ok"
        for solver, code in ENDLESS.items():
            slowest, is_usable = 0.0, True
            for attempt in range(tries):
                client.execute(code, stop_on_error=False)
                time.sleep(2 + 0.7 * attempt)
                start = time.perf_counter()
                manager.interrupt_kernel()
                error = reply().get("ename")
                slowest = max(slowest, time.perf_counter() - start)
                client.execute(STILL_WORKS)
                is_usable &= reply()["status"] == "ok"
                is_usable &= error == (None if "ff.plan" in code else "KeyboardInterrupt")
            yield solver, slowest, is_usable
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def import_seconds() -> float:
    script = "import time; t = time.perf_counter(); import factfold; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


def main() -> None:
    seconds = import_seconds()
    targets = [("import factfold in 0.3 s", f"{seconds:.2f} s", seconds < 0.3)]
    for solver, slowest, is_usable in interrupt_each_solver(tries=4):
        met = slowest < 1 and is_usable
        targets.append((f"Ctrl-C ends {solver} in 1 s", f"{slowest:.2f} s at worst", met))
    print_targets(targets)


if __name__ == "__main__":
    main()
