VERSION: int
ADDRESSES: dict[str, int]
