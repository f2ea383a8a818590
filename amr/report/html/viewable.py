"""The entry to the HTML views. Their libraries are optional and slow, so they load on first use."""

from abc import ABC, abstractmethod
from html import escape
from importlib.util import find_spec

from amr.model.errors import UsageError
from amr.report.saving import FilePath, save


def _missing_libraries() -> list[str]:
    return [name for name in ("jinja2", "matplotlib") if find_spec(name) is None]


def require_libraries() -> None:
    """Refuse, with the command to type, if pages cannot be made."""
    if missing := _missing_libraries():
        raise UsageError(
            f"An HTML page needs {' and '.join(missing)}: run  pip install {' '.join(missing)}  "
            "(the extra named html has both)."
        )


class Viewable(ABC):
    """What prints as text, and shows as charts in a notebook or a file."""

    def to_html(self, path: FilePath | None = None) -> str:
        """Return one self-contained page, and write it to `path` if one is given."""
        require_libraries()
        return save(self._page(whole=True), path)

    def _repr_html_(self) -> str:
        return (
            f"<pre>{escape(str(self))}</pre>" if _missing_libraries() else self._page(whole=False)
        )

    def __rich__(self) -> object:
        from rich.text import Text

        return Text(str(self))

    @abstractmethod
    def _page(self, whole: bool) -> str:
        """Return a whole document, or a fragment for a notebook."""
