"""What tensor rules gain, and how long they take: ``python -m benchmarks.tensor_rules``."""

import argparse
import functools
import operator
import random
import time

import factfold as ff
from benchmarks.tables import Target, print_table, print_targets


def optimized(graph: ff.Graph, *given: str, **options) -> ff.Rewritten:
    return ff.optimize(graph, given, rules=ff.tensor_rules(), real_algebra=True, **options)


def cost(graph: ff.Graph, **sizes: int) -> int:
    return sum(ff.evaluate(node.cost, sizes) for node in graph.nodes)


def chain(sides: list[int]) -> ff.Graph:
    b = ff.GraphBuilder()
    matrices = [b.input(f"m{n}", sides[n : n + 2], "float64") for n in range(len(sides) - 1)]
    return b.build(functools.reduce(operator.matmul, matrices))


def fewest_flops(sides: list[int]) -> int:
    """The textbook's dynamic program."""

    @functools.cache
    def best(i: int, j: int) -> int:
        splits = range(i + 1, j)
        options = (best(i, k) + best(k, j) + 2 * sides[i] * sides[k] * sides[j] for k in splits)
        return min(options, default=0)

    return best(0, len(sides) - 1)


def low_rank(rows: int | str, width: int, rank: int, *, merged: bool = True) -> ff.Graph:
    b = ff.GraphBuilder()
    x, w = b.input("x", [rows, width], "float64"), b.input("w", [width, width], "float64")
    down, up = b.input("a", [width, rank], "float64"), b.input("b", [rank, width], "float64")
    return b.build(x @ (w + down @ up) if merged else x @ w + (x @ down) @ up)


def attention() -> ff.Graph:
    b = ff.GraphBuilder()
    q, k, v = (b.input(name, ["seq", "d"], "float64") for name in "qkv")
    return b.build((q @ k.T) @ v)


def chains(count: int) -> Target:
    rng, seconds, reached = random.Random(0), [], 0
    for number in range(count):
        sides = [round(2 ** rng.uniform(0, 10)) for _ in range(9 - number % 6)]
        start = time.perf_counter()
        graph = optimized(chain(sides)).graph
        seconds.append(time.perf_counter() - start)
        reached += cost(graph) == fewest_flops(sides)
    measured = (
        f"{reached} of {count}; the first {seconds[0]:.2f} s, others {max(seconds[1:]):.2f} s"
    )
    is_met = reached == count and max(seconds) < 2
    return "Chains of 3 to 8 matrices reach the optimum in under 2 s", measured, is_met


def low_rank_updates() -> Target:
    cases = [(rows, rank) for rows in (1, 64, 1024, 16384) for rank in (4, 64, 1024)]
    reached = 0
    for rows, rank in cases:
        forms = [low_rank(rows, 512, rank, merged=merged) for merged in (True, False)]
        reached += all(cost(optimized(form).graph) <= min(map(cost, forms)) for form in forms)
    target = "x @ (W + A @ B) takes its cheaper form, from either"
    return target, f"at {reached} of {len(cases)} sizes", reached == len(cases)


def specialized_attention() -> Target:
    tree = optimized(attention(), specialize=True).specializations
    sizes = [{"seq": seq, "d": d} for seq in (8, 64, 65, 4096) for d in (16, 64, 128)]
    is_met = all(
        cost(tree.dispatch(at), **at) == 4 * at["seq"] * at["d"] * min(at.values()) for at in sizes
    )
    conditions = ", ".join(ff.compact(branch.condition) for branch in tree.specializations)
    return "Attention without softmax specializes", conditions, is_met


def transformers(least_nodes: int) -> list[Target]:
    import torch
    import transformers

    import factfold.torch

    configs = {
        "GPT-2": transformers.GPT2Config(n_layer=22, n_embd=64, n_head=4, vocab_size=256),
        "Llama": transformers.LlamaConfig(
            num_hidden_layers=14,
            hidden_size=64,
            intermediate_size=128,
            num_attention_heads=4,
            vocab_size=256,
        ),
    }
    rows, targets = [], []
    for name, config in configs.items():
        torch.manual_seed(0)
        config.use_cache = False
        model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
        tokens = torch.randint(256, (2, 32))
        graph = factfold.torch.import_graph(model, tokens)
        plain = ff.optimize(graph).graph
        for real_algebra in (False, True):
            start = time.perf_counter()
            new = ff.optimize(graph, rules=ff.tensor_rules(), real_algebra=real_algebra).graph
            seconds = time.perf_counter() - start
            found, expected = factfold.torch.to_fx(new, model)(tokens)[0], model(tokens)[0]
            error = float((found - expected).abs().max().detach())
            nodes = " → ".join(f"{len(each.nodes):,}" for each in (graph, plain, new))
            gain = f"{1 - cost(new) / cost(plain):.2%}"
            rows.append([name, real_algebra, nodes, gain, f"{error:.1e}", f"{seconds:.1f}"])
            is_met = (
                len(graph.nodes) >= least_nodes and seconds < 20 and error <= 1e-4 * real_algebra
            )
            label = f"{name}, real_algebra={real_algebra}: equal results in under 20 s"
            targets.append((label, f"{seconds:.1f} s", is_met))
    header = ["Model", "Real algebra", "Nodes: imported, passes, rules", "Cost saved", "Error", "s"]
    print_table("Imported transformers", header, rows)
    return targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=30)
    parser.add_argument("--no-torch", action="store_true")
    options = parser.parse_args()
    targets = [chains(options.chains), low_rank_updates(), specialized_attention()]
    print_targets(targets + ([] if options.no_torch else transformers(1_000)))


if __name__ == "__main__":
    main()
