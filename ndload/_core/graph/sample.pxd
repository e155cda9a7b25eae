# A neighbour sample in the making. A plain graph has one node type and one relation.
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from ndload._core.arrays.csr cimport Rows
from ndload._core.base.vectors cimport Vector


cdef struct NodeType:
    int64_t num_nodes
    PyObject *id_map
    Vector *nodes
    int64_t first  # nodes[first:last] are the ones to expand at this hop.
    int64_t last
    # The rest is for disjoint samples.
    Vector *batch  # Each node's seed.
    Vector *runs  # Where each seed's nodes start, for one hop after another.
    Relation *arrivals  # The first relation that read nodes of this type at this hop.
    PyObject *forest  # The IdMap of all trees, in a deep sample.
    int64_t in_forest  # How many of `nodes` it holds.


cdef struct Relation:
    Rows rows
    NodeType *source
    NodeType *target
    Vector *positions
    Vector *edges  # Row 0 of the edge index. Row 1 is added at the end, from `ends`.
    Vector *ends  # For each expanded node, the number of edges up to and including its own.
    bint hides
    Relation *next_arrival
