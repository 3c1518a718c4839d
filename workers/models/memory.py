"""Recognises out-of-memory errors. It imports no torch, so that any process can use it."""

# The CUDA, MPS and CPU allocators all raise RuntimeError or a subclass, each in its own words.
_PHRASES = ("out of memory", "can't allocate memory", "not enough memory")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _PHRASES)
    )
