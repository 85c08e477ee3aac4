"""From a template to a response."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from starlette.responses import HTMLResponse

from broker_emulator.dashboard import wording
from broker_emulator.dashboard.declaring import PAGE_ROWS

if TYPE_CHECKING:
    import jinja2

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # with `no-referrer`, a browser would hide a form's Origin
    "x-content-type-options": "nosniff",
}


def to(page: str, /, **query: object) -> str:
    """A link from one of a workspace's pages to another. Names go in the query, where `..` and `/` mean nothing."""
    given = {name: value for name, value in query.items() if value}
    return f"{page}?{urlencode(given)}" if given else page


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(wording.FILTERS)
    environment.globals.update(to=to, page_rows=PAGE_ROWS)
    return environment


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def page(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(render(template, **values), status, HEADERS)
