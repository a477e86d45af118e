"""Settings for glibc's allocator, which mallopt(3) describes. With another C library they do nothing."""

import ctypes

_BLOCK_BYTES = 8 * 1024 * 1024
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
# Found now, because the dynamic loader is not safe to call after a process with threads has forked.
_malloc_trim = getattr(_libc, "malloc_trim", None)
_mallopt = getattr(_libc, "mallopt", None)


def keep_freed_memory() -> None:
    """Keep the C library from giving memory back to the kernel between one message and the next.

    Once glibc has seen a large block freed, it keeps up to twice that much for reuse: see
    M_MMAP_THRESHOLD. The block is never touched, so it costs nothing.
    """
    bytes(_BLOCK_BYTES)


def release_freed_memory() -> None:
    """Give the heap's free pages back to the kernel. Unasked, glibc does so only at the heap's end."""
    if _malloc_trim:
        _malloc_trim(0)


def use_one_arena() -> None:
    """Let each thread reuse the memory that another has freed. Call it before any thread starts.

    By default each thread has an arena of its own. Every arena then grows to the largest job that ever
    ran in it, such as a refit, and a sandbox that is forked later holds a copy of them all.
    The workers run no such jobs, and answer more slowly with one arena.
    """
    if _mallopt:
        _mallopt(_M_ARENA_MAX, 1)
