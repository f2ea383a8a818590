"""Takes a URL apart, and shows it without its secrets.

A URL is a chain of links, as in `zip://a.txt::https://host/b.zip`, outermost first. A link can
hold a secret before its host (`user:password@`, or a token alone) and after its path (a query or
a fragment). Whatever a person or a program gets to see is made by `shown` or `scrubbed`.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

CACHES = ("simplecache", "filecache", "blockcache", "cached")
ARCHIVES = ("zip", "tar")

_WITHOUT_HOST = ("", "file", "local", "memory", "dir", *ARCHIVES, *CACHES)
_CONTAINER_AT_ACCOUNT = ("abfs", "abfss", "az", "wasb", "wasbs", "oci")
_URL = re.compile(r"\s*(?:\w+::)*[A-Za-z][\w+.-]+://")
_SCHEME = re.compile(r"(\s*[A-Za-z][\w+.-]+)(?:://|(?=::))")
# What follows a colon is a port or else a password, which is often typed with a bare / ? or #.
_PASSWORD = re.compile(r"[^/?#:\[]*:(?!:|\d+(?:[/?#]|::|$)|[/?#]?$)(?:(?!://)[^@])*@(?:[^/?#]*@)?")
_USER = re.compile(r"[^/?#]*@")
_WEB_QUERY = re.compile(r"[?#]|;\w+=|$")
_QUERY_OR_NEXT_LINK = re.compile(r"[?#][\w.-]+=|::|$")  # Any other ? is a wildcard.
_URL_IN_TEXT = re.compile(r"""(?<![\w+.:-])[\w+.:-]+://\S*[^\s'">),:.]""")
_LEAST_SECRET_LENGTH = 4


class Link(NamedTuple):
    """One link of a chain. `user` ends with its "@" and `query` starts with its "?"."""

    scheme: str
    user: str
    location: str
    query: str

    @property
    def is_web(self) -> bool:
        """Whether a web server has the file."""
        return self.scheme.strip().lower() in ("http", "https")

    @property
    def text(self) -> str:
        """The link as it was typed, secrets included."""
        return f"{self.scheme}{'://' * bool(self.scheme)}{self.user}{self.location}{self.query}"

    def __repr__(self) -> str:
        if self.scheme in CACHES and not self.location:
            return self.scheme
        return self._replace(user="", query="").text


def is_url(path: str) -> bool:
    """Return whether a path goes through fsspec."""
    return "://" in path and _URL.match(path) is not None


def links_of(url: str) -> list[Link]:
    """Return the links of a URL. That of a local path has no scheme."""
    head = _SCHEME.match(url)
    scheme, rest = (head[1], url[head.end() :]) if head else ("", url)
    link = Link(scheme, "", "", "")
    if scheme in _WITHOUT_HOST:
        location, _, inner = rest.partition("::")
        return [link._replace(location=location), *(links_of(inner) if inner else ())]
    user = _PASSWORD.match(rest) or (scheme not in _CONTAINER_AT_ACCOUNT and _USER.match(rest))
    start = user.end() if user else 0
    found = (_WEB_QUERY if link.is_web else _QUERY_OR_NEXT_LINK).search(rest, start)
    assert found
    location, tail = rest[start : found.start()], rest[found.start() :]
    if found[0] == "::":
        return [Link(scheme, rest[:start], location, ""), *links_of(tail[2:])]
    return [Link(scheme, rest[:start], location, tail)]


def inside(folder: str, name: str) -> str:
    """Return the path or URL of a file in a folder."""
    links = links_of(folder) if is_url(folder) else [Link("", "", folder, "")]
    at = next(index for index, link in enumerate(links) if link.location)
    links[at] = links[at]._replace(location=f"{links[at].location.rstrip('/')}/{name}")
    return "::".join(link.text for link in links)


def shown(path: str) -> str:
    """Return a path or URL without its secrets."""
    return "::".join(map(repr, links_of(path))) if is_url(path) else path


def scrubbed(message: str, url: str = "") -> str:
    """Return a library's message without the secrets of `url`, or of any other URL in it."""
    if url and not is_url(url):
        return message
    message = _URL_IN_TEXT.sub(lambda found: shown(found[0]), message.replace(url, shown(url)))
    secrets = {
        spelling
        for link in links_of(url)
        for part in (link.user[:-1], link.query[1:])
        for piece in (part, *re.split(r"[:@/?#&=;]", part))
        for spelling in (piece, quote(piece), unquote(piece), piece.lower())
        if len(piece) >= _LEAST_SECRET_LENGTH
    }
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return re.sub(r"\?[\w.-]+=\S*", "", message)
