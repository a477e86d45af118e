"""Runs work in other processes: to be able to stop it, and to use every core. Start at pool.py.

process.py        one sandbox: a forked process under the kernel's limits
pool.py           several sandboxes, and reading less of a message that overruns
parallel.py       batches spread over processes, without limits
shared_memory.py  values that forked processes share
allocator.py      how the C library keeps freed memory
"""
