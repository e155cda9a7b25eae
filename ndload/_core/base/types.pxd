from libc.stdint cimport int32_t, int64_t

# Ids and offsets as users store them. Arithmetic on them is always 64-bit.
ctypedef fused id_t:
    int32_t
    int64_t
