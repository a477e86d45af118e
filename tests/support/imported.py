"""What forked.py's server imports before it forks any command."""

import gc
import os
from importlib import import_module
from pkgutil import walk_packages

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as `spamd` does, before NumPy is imported

for module in walk_packages(import_module("spamd").__path__, "spamd."):
    if module.name != "spamd.__main__":
        import_module(module.name)
for name in (
    "tests.support.forked",
    "numpy.ma",
    "numpy.random",
    "prometheus_client",
    "psycopg",
    "xml.etree.ElementTree",
):
    import_module(name)
for name in ("spamd.evidence.features", "spamd.mail.extract"):
    import_module(name).preload()
gc.freeze()
