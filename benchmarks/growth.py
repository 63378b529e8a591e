"""How time grows with ten times the input: ``python -m benchmarks.growth``."""

import time
from collections.abc import Callable

import factfold as ff
from benchmarks.tables import print_table


def sibling_specializations(count: int) -> None:
    func = ff.Func("f", ["x"], "x*p + select(p < 7, q, x)")
    for value in range(count):
        func.specialize(f"p == {value}")
    ff.simplify_specializations(func)


def nested_assumptions(count: int) -> None:
    facts = ff.Facts()
    for level in range(count):
        facts = facts.assume(f"x{level} >= {level}")
        assert facts.can_prove(f"x{level} > -1")


def a_sum_equals_its_reverse(count: int) -> None:
    names = [f"x{index}" for index in range(count)]
    assert ff.prove(f"{' + '.join(names)} == {' + '.join(reversed(names))}")


def a_sum_under_a_fact_for_each_name(count: int) -> None:
    names = [f"x{index}" for index in range(count)]
    assert ff.prove(f"{' + '.join(names)} >= 0", [f"{name} >= 0" for name in names])


def simplifying_that_sum(count: int) -> None:
    names = [f"x{index}" for index in range(count)]
    result = ff.simplify(f"max({' + '.join(names)}, 0)", [f"{name} >= 0" for name in names])
    assert ff.tree_size(result) <= 2 * count + 1


def parsing_stencils(count: int) -> dict[str, ff.Func]:
    lines = (f"f{i + 1}(x) = (f{i}(x - 1) + f{i}(x) + f{i}(x + 1))/3" for i in range(count))
    return ff.parse_funcs("\n".join(["f0(x) = x", *lines]))


def realizing_stencils(count: int) -> None:
    funcs = parsing_stencils(count)
    funcs[f"f{count}"].realize([1000], funcs=funcs)


TASKS: dict[Callable[[int], object], int] = {
    sibling_specializations: 20,
    nested_assumptions: 20,
    a_sum_equals_its_reverse: 1000,
    a_sum_under_a_fact_for_each_name: 1000,
    simplifying_that_sum: 1000,
    parsing_stencils: 200,
    realizing_stencils: 30,
}


def seconds(task: Callable[[int], object], count: int) -> float:
    began = time.process_time()
    task(count)
    return time.process_time() - began


def main() -> None:
    rows = []
    for task, count in TASKS.items():
        task(2)  # Imports and caches are not part of the growth.
        small, large = seconds(task, count), seconds(task, 10 * count)
        name = task.__name__.replace("_", " ")
        rows.append([name, count, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"])
    print_table("Growth", ["Task", "Size", "Seconds", "Seconds at 10 times", "Ratio"], rows)


if __name__ == "__main__":
    main()
