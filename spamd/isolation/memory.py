"""Keeps the C library from giving memory back between one message and the next."""

_BLOCK_BYTES = 8 * 1024 * 1024


def keep_freed_memory() -> None:
    """Otherwise the pages for each HTML document and each batch's arrays come from the kernel anew.

    Once glibc has seen a large block freed, it keeps up to twice that much for reuse: see
    M_MMAP_THRESHOLD in mallopt(3). The block is never touched, so it costs nothing.
    """
    bytes(_BLOCK_BYTES)
