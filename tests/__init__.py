import os
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Or each worker, and each of the many commands that we start, would compile everything again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
