cdef int flatten(object plan, object value, list leaves) except -1
cdef object nest(object plan, dict arrays)
