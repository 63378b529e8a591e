"""One small valid input for each kind of file that the command line reads."""

import json

CLAIMS = "id\texpression\tgiven\na\tx/4 <= x\tx >= 0\nb\tmin(x, y) <= x\t\nc\tx*2 > x\t\n"
BUFFERS = "id,lower,upper,size\na,0,2,100\nb,1,3,40\nc,2,4,100\n"
FUNCS = """\
f(x) = select(p < 4, x, 0 - x)
    specialize(p % 2 == 0)
        vectorize(x)
    specialize(p % 4 == 0)
    specialize(p > 9)
"""
NODES = [
    {"name": "a", "cost": 1, "size": 100, "inputs": []},
    {"name": "b", "cost": 2, "size": 100, "inputs": ["a"]},
    {"name": "c", "cost": 2, "size": 100, "inputs": ["b"]},
    {"name": "d", "cost": 2, "size": 10, "inputs": ["c"]},
    {"name": "e", "cost": 1, "size": 10, "inputs": ["d", "a"]},
]
GRAPH = json.dumps({"name": "chain", "nodes": NODES}, indent=1)

COMMANDS = {
    "claims": (CLAIMS, ["prove", "--work-limit", "20000", "--file"]),
    "funcs": (FUNCS, ["specialize"]),
    "graph": (GRAPH, ["plan", "--budget", "250", "--work-limit", "0"]),
    "buffers": (BUFFERS, ["pack", "--work-limit", "0"]),
}
