"""A streaming spam filter. These names are the library's whole public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spamd.errors import SpamdError
    from spamd.filter import Filter
    from spamd.model.classifiers import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
    from spamd.policy.verdict import Verdict

__version__ = "0.1.0"
__all__ = ["BernoulliNB", "CategoricalNB", "Filter", "GaussianNB", "MultinomialNB", "SpamdError", "Verdict"]

_HOMES = {"Filter": "filter", "SpamdError": "errors", "Verdict": "policy.verdict"}


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command can configure NumPy before loading it."""
    if name not in __all__:
        raise AttributeError(f"module 'spamd' has no attribute {name!r}")
    return getattr(import_module("spamd." + _HOMES.get(name, "model.classifiers")), name)
