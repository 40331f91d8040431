"""Server URLs, as people write them."""

import re
from urllib.parse import unquote, urlsplit

import attrs

from the_loop_core import InputError

_BAD_URL = "url must look like nats://HOST:PORT or tls://HOST:PORT"


@attrs.frozen
class Server:
    scheme: str
    place: str
    """Host and port. It is safe to show."""
    login: dict[str, str] = attrs.field(repr=False)


def parse_urls(urls: str) -> list[Server]:
    """The servers of a comma-separated list. No error quotes it, as it may hold a password."""
    found = re.findall(r"(?:\w+://(?:[^/\s]*@)?)?[^,\s]+", urls)
    if not found:
        raise InputError(_BAD_URL)
    return [_parse_url(url if "://" in url else f"nats://{url}") for url in found]


def _parse_url(text: str) -> Server:
    try:
        url = urlsplit(text)
        port = url.port or 4222
    except ValueError:
        raise InputError(_BAD_URL) from None
    rest = url.path.strip("/") + url.query + url.fragment
    if url.scheme not in ("nats", "tls") or not url.hostname or rest:
        raise InputError(_BAD_URL)
    login = {"token": unquote(url.username)} if url.username else {}
    if url.password is not None:
        login = {"user": unquote(url.username or ""), "password": unquote(url.password)}
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return Server(url.scheme, f"{host}:{port}", login)
