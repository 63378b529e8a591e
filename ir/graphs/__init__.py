"""The tensor graph: its types and nodes, the operator table, files and the NumPy interpreter."""

from .aliasing import Alias, Annotation
from .bindings import check_input_names
from .builder import GraphBuilder
from .editor import GraphEditor
from .errors import GraphError
from .facts import global_facts, read_facts, with_facts
from .func_nodes import change_funcs
from .graph import Graph, is_built_in, require_graph
from .hazards import is_ordered
from .interpreter import Interpreter, run
from .nodes import Block, Link, Need, Node, Value, ValueRef, walk
from .operators import Operator, operator_table, register_operator
from .parts import Crossing, PartAssignment, assign_parts, scheduled_graph
from .reading import load_graph
from .symbols import symbols_in
from .types import ListType, ObjectType, ScalarType, TensorType, TupleType, ValueType, tensor_type
from .validation import check_graph
