"""The templates and assets that the console and the evaluation report share.

Every value that a template prints is escaped, and stripped of the power to reorder or hide its neighbours.
"""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from spamd.text import printable

TEMPLATES = Path(__file__).with_name("templates")
STATIC = Path(__file__).with_name("static")

# Control characters but tabs and line ends, direction overrides, and bytes that were not text.
_MISLEADING = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(text: str) -> str:
    return _MISLEADING.sub(lambda found: printable(found[0]), text)


def _printed(value: object) -> object:
    return as_text(value) if isinstance(value, str) and not isinstance(value, Markup) else value


OPTIONS: dict[str, Any] = {
    "autoescape": True,
    "finalize": _printed,
    "undefined": jinja2.StrictUndefined,
}


def render(template: str, **values: object) -> str:
    """For a page that stands alone, and so includes its style sheets."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader([TEMPLATES, STATIC]), **OPTIONS)
    return environment.get_template(template).render(values)
