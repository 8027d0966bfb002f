import threading

held: threading.local
VERSION: int
ADDRESSES: dict[str, int]
