"""The typed configuration, and reading it from YAML."""

from spamd.config.loading import load
from spamd.config.settings import Config

__all__ = ["Config", "load"]
