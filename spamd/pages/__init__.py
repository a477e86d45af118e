"""The templates and assets that the console and the evaluation report share.

templates/ has a file for each page, and the shared macros in parts.html; static/ has the CSS and the script.
Every value that a template prints is HTML-escaped, and its control and direction characters are made visible.
"""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from spamd.text import printable

TEMPLATES = Path(__file__).with_name("templates")
STATIC = Path(__file__).with_name("static")

# Control characters other than tabs and line ends, direction overrides, and undecodable bytes.
_MISLEADING = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(text: str) -> str:
    """Escape the characters that could hide or reorder the text around them."""
    return _MISLEADING.sub(lambda found: printable(found[0]), text)


def _finalize(value: object) -> object:
    return as_text(value) if isinstance(value, str) and not isinstance(value, Markup) else value


OPTIONS: dict[str, Any] = {
    "autoescape": True,
    "finalize": _finalize,
    "undefined": jinja2.StrictUndefined,
}
_ENVIRONMENT = jinja2.Environment(loader=jinja2.FileSystemLoader([TEMPLATES, STATIC]), **OPTIONS)


def render(template: str, **values: object) -> str:
    """Render a self-contained page outside Flask. Its template may include the style sheets in static/."""
    return _ENVIRONMENT.get_template(template).render(values)
