"""Take values of Dict and Tuple spaces apart, and put them together.

The plan of a leaf is its name. The plan of a Dict or Tuple is its name and a dict or tuple of its parts' plans.
"""


cdef int flatten(object plan, object value, list leaves) except -1:
    if type(plan) is str:
        leaves.append(value)
        return 0
    name, parts = <tuple>plan
    if type(parts) is tuple:
        if not isinstance(value, (tuple, list)) or len(value) != len(parts):
            raise ValueError(f"{name} must be a tuple of {len(parts)} parts, as its space is")
        for i in range(len(parts)):
            flatten(parts[i], value[i], leaves)
        return 0
    is_mapping = isinstance(value, dict) or hasattr(value, "keys")
    for key, part in (<dict>parts).items():
        if not is_mapping or len(value.keys() if type(value) is not dict else value) != len(parts) or key not in value:
            raise ValueError(f"{name} must be a dict with the keys {list(parts)}, as its space is")
        flatten(part, value[key], leaves)
    return 0


cdef object nest(object plan, dict arrays):
    """The value whose leaves are in `arrays`, by name. They are taken out."""
    if type(plan) is str:
        return arrays.pop(plan)
    parts = (<tuple>plan)[1]
    if type(parts) is tuple:
        return tuple([nest(part, arrays) for part in <tuple>parts])
    return {key: nest(part, arrays) for key, part in (<dict>parts).items()}


def leaves_of(plan, value):
    leaves = []
    flatten(plan, value, leaves)
    return leaves
