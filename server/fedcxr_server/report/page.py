"""Sections to one HTML file that needs no network and no script."""

import re
from collections.abc import Sequence
from functools import cache

import jinja2

from fedcxr_server.report import wording
from fedcxr_server.report.blocks import Section
from fedcxr_server.report.charts import STYLES

REPORT_FILE = "report.html"
# In a name, these would reverse the figures that follow it.
_DIRECTION_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["known"] = wording.is_known
    environment.globals.update(figure=wording.figure, interval=wording.interval, STYLES=STYLES)
    return environment


def render_page(title: str, sections: Sequence[Section], *, subtitle: str = "") -> str:
    """The first section should be the summary: the contents follow it. Empty ones are left out."""
    filled = [section for section in sections if section.blocks]
    page = _templates().get_template("page.html")
    text = page.render(title=title, subtitle=subtitle, sections=filled)
    return _DIRECTION_CONTROLS.sub("\ufffd", text)
