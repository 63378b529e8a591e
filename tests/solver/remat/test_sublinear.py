import json
import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import UsageError
from factfold.solver import Problem, Sublinear, Task, simulate
from factfold.solver.remat.sublinear import BlockPlanner, SplitSearch


def training(layers, size=1024, costs=None):
    """Task i makes activation i; the tasks after those read them again, last first."""
    forward = [Task((costs or {}).get(i, 1), [i - 1] if i else [], [i]) for i in range(layers)]
    backward = [Task(1, [layers + i - 1, layers - 1 - i], [layers + i]) for i in range(layers)]
    return Problem(forward + backward, [size] * (2 * layers))


def searched(problem, endpoints=(), seed=0, **settings):
    search = SplitSearch(problem, Sublinear(**settings), endpoints, seed)
    assert search.run()
    return search


def test_blocks_are_cut_where_their_live_bytes_reach_the_threshold():
    planner = BlockPlanner(training(9, size=1))
    assert planner.blocks(3) == (2, 5, 8, 17)
    assert planner.blocks(math.inf) == (17,)
    assert planner.blocks(3, endpoints={1, 3, 7}) == (3, 7, 17)


def test_checkpoints_and_values_needed_in_the_next_block_are_kept():
    assert BlockPlanner(training(9)).discards((2, 5, 8, 17)) == {0: 17, 1: 16, 3: 14, 4: 13}


def test_a_block_is_rebuilt_once_from_the_checkpoint_before_it():
    schedule = BlockPlanner(training(9)).schedule((2, 5, 8, 17))
    assert schedule == (*range(13), 3, 4, 13, 14, 15, 0, 1, 16, 17)


def gapped(first, *, reads, length=20):
    """One task, then empty ones, of which those in ``reads`` read the given buffers."""
    rest = [Task(1, reads.get(time, [])) for time in range(1, length)]
    return BlockPlanner(Problem([first, *rest], [10, 1000][: len(first.outputs)]))


def test_the_longest_gap_is_chosen_and_the_earliest_on_ties():
    splits = (1, 2, 19)
    assert gapped(Task(1, [], [0]), reads={1: [0], 5: [0], 15: [0]}).discards(splits) == {0: 15}
    assert gapped(Task(1, [], [0]), reads={1: [0], 8: [0], 15: [0]}).discards(splits) == {0: 8}


def test_the_gap_before_the_first_read_counts_only_with_several_outputs():
    assert gapped(Task(1, [], [0]), reads={15: [0]}).discards((1, 2, 19)) == {}
    assert gapped(Task(1, [], [0, 1]), reads={15: [0]}).discards((1, 2, 19)) == {0: 15}


@pytest.mark.parametrize("bad", [{"repeatable": False}, {"before": [9]}])
def test_bad_producers_are_not_discarded(bad):
    assert gapped(Task(1, [], [0], **bad), reads={1: [0], 15: [0]}).discards((1, 2, 19)) == {}


def test_one_rebuild_time_serves_all_outputs_of_an_operator():
    # Taken alone, the small output would be rebuilt at 6, and the large one held from there on.
    planner = gapped(Task(1, [], [0, 1]), reads={1: [0, 1], 6: [0], 18: [1]})
    assert planner.discards((1, 2, 19)) == {0: 18}
    memory = simulate(planner.problem, planner.schedule((1, 2, 19))).memory
    assert max(memory[2:18]) == 10


def test_memory_grows_as_the_square_root_of_depth():
    problem = training(100)
    assert simulate(problem, searched(problem).schedule).peak <= 22 * 1024


def test_the_genetic_search_improves_on_the_presets_and_is_seeded():
    problem = training(40)
    preset = simulate(problem, searched(problem).schedule).peak
    evolved = searched(problem, generations=12)
    assert simulate(problem, evolved.schedule).peak < preset
    assert evolved.best == searched(problem, generations=12).best


def test_endpoints_bind_the_genetic_search_too():
    assert set(searched(training(20), [4, 9, 14], generations=3).best) <= {4, 9, 14, 39}


def test_refining_gives_up_the_costliest_repeats_until_the_floor_is_reached():
    problem = training(36, costs={2: 1000})
    plain = searched(problem).schedule
    floor = simulate(problem, plain).peak + 1
    refined = searched(problem, lb_memory=floor).schedule
    assert (plain.count(2), refined.count(2)) == (2, 1)
    assert simulate(problem, refined).peak >= floor
    assert searched(problem, lb_memory=10**9).schedule == plain


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_schedules_are_valid_keep_the_order_and_repeat_at_most_once(seed):
    draw, tasks, made, count = random.Random(seed), [], 0, 24
    for index in range(count):
        outputs = range(made, made + draw.choice([0, 1, 1, 1, 2]))
        reads = draw.sample(range(made), min(made, draw.randrange(3)))
        before = [later for later in range(index + 1, count) if draw.random() < 0.02]
        tasks.append(Task(1, reads, outputs, draw.randrange(50), draw.random() < 0.9, (), before))
        made = outputs.stop
    problem = Problem(tasks, [draw.randrange(4000) for _ in range(made)])
    cuts = (*sorted(draw.sample(range(count - 1), 6)), count - 1)
    found = searched(problem, generations=1, pool=4).schedule
    assert simulate(problem, found).peak <= simulate(problem).peak
    for schedule in (found, BlockPlanner(problem).schedule(cuts)):
        simulate(problem, schedule)
        assert list(dict.fromkeys(schedule)) == list(range(count))
        assert max(Counter(schedule).values()) <= 2


def test_resnet_gives_the_figures_known_for_this_method(data):
    nodes = json.loads((data / "graphs/resnet50_train.json").read_text())["nodes"]
    number = {node["name"]: index for index, node in enumerate(nodes)}
    tasks = [Task(n["cost"], [number[i] for i in n["inputs"]], [number[n["name"]]]) for n in nodes]
    problem = Problem(tasks, [node["size"] for node in nodes])
    usage = simulate(problem, searched(problem).schedule)
    assert round(usage.peak / simulate(problem).peak, 2) == 0.29
    assert round(usage.cost / problem.base_cost - 1, 3) == 0.093


@pytest.mark.parametrize("options", [{"pool": 0}, {"generations": 1.5}, {"endpoints": "a"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Sublinear(**options)
