"""The tensor graph: its types and nodes, the operator table, files and the NumPy interpreter."""

from . import elements
from .annotations import Alias, Annotation
from .axes import (
    BY_POSITION,
    Reduction,
    TileAxis,
    Window,
    aligned,
    axes_except,
    labelled_axes,
    parse_signature,
    permutation_axes,
    pointwise_axes,
    reduction_axes,
    signature_axes,
    stating_shape,
    with_extent,
)
from .builder import GraphBuilder
from .definitions import define, has_definition, reduced_axes, size_conditions, stretched
from .drafting import Names
from .editor import GraphEditor
from .elements import SymbolicTensor, index_variable
from .errors import GraphError
from .func_nodes import change_funcs
from .graph import Graph, is_fingerprint_of, require_graph
from .hazards import Access, HazardScan, is_ordered
from .inference import Inferred, as_attributes
from .interpreter import Interpreter, check_input_names, run
from .liveness import data_read_by, last_uses
from .nodes import Attributes, Block, Link, Need, Node, Value, ValueRef, walk
from .operators import Declaration, Operator, Trait, is_neutral, opaque_operator
from .parts import Crossing, PartAssignment, assign_parts, scheduled_graph
from .reading import load_graph
from .registry import (
    Description,
    axes_of,
    is_available,
    operator_table,
    register_library,
    register_operator,
)
from .sizes import (
    Size,
    as_cost,
    differ,
    exact_quotient,
    known,
    minus,
    plus,
    product,
    quotient,
    same_size,
    size_label,
    times,
    total,
)
from .symbols import change_terms, change_type, symbols_in, terms_in
from .types import (
    ListType,
    ObjectType,
    ScalarType,
    TensorType,
    TupleType,
    ValueType,
    same_layout,
    same_shape,
    same_strides,
    tensor_type,
    terms_of_type,
)
from .validation import check_graph, global_facts, read_facts, with_facts
