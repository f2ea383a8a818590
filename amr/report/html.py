"""The door to the HTML views, whose libraries are optional and slow to load."""

from collections.abc import Callable
from html import escape
from importlib.util import find_spec

from amr.model.errors import UsageError


def missing_libraries() -> list[str]:
    """Return the libraries that pages need and that are not installed."""
    return [name for name in ("jinja2", "matplotlib") if find_spec(name) is None]


def require_libraries() -> None:
    """Refuse, with the command to type, if pages cannot be made."""
    if missing := missing_libraries():
        raise UsageError(
            f"An HTML page needs {' and '.join(missing)}: run  pip install {' '.join(missing)}  "
            "(the extra named html has both)."
        )


def notebook_view(page: Callable[[], str], fallback: object) -> str:
    """Return a page's body for a notebook, or the text table if pages cannot be made."""
    return f"<pre>{escape(str(fallback))}</pre>" if missing_libraries() else page()
