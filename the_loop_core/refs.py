"""Work items and addresses, as people type them."""

import re
import unicodedata
from functools import lru_cache

from .errors import InputError
from .text import one_line

MAX_NAME = 200

_REPO = r"(?P<owner>[a-z0-9][\w-]{0,99})/(?P<repo>(?!\.\.?[/#])[\w.-]{1,100})"
_HOST = r"(?P<host>[a-z0-9][a-z0-9.-]{0,252}(?::\d{1,5})?)"
_NUMBER = r"(?P<number>[1-9]\d{0,11})"
_GITHUB_FORMS = (
    rf"(?:github:(?:{_HOST}/)?)?{_REPO}#{_NUMBER}",
    rf"(?:https?://)?{_HOST}/{_REPO}/(?:issues|pull)/{_NUMBER}(?:[/?#]\S*)?",
)


@lru_cache(maxsize=1024)
def parse_ref(ref: str) -> str:
    """A work item as ``SCHEME:NAME``. A URL keeps its host, for its ledger to accept or refuse."""
    ref = ref.strip()
    scheme, name = _split(ref)
    if name and scheme not in ("github", "http", "https") and not name.startswith("//"):
        return f"{scheme}:{name}"
    for form in _GITHUB_FORMS:
        if found := re.fullmatch(form, ref, re.ASCII | re.IGNORECASE):
            host = f"{found['host'].lower()}/" if found["host"] else ""
            return f"github:{host}{found['owner']}/{found['repo']}#{found['number']}"
    raise InputError(
        f"'{one_line(ref, 80)}' is not a work item:"
        " use local:NAME, OWNER/REPO#N, or the URL of an issue or pull request"
    )


def parse_address(address: str, default: str | None = None) -> str:
    """An address as ``seat:NAME``, ``agent:NAME`` or ``pool:NAME``.

    With a `default` kind, a bare name is of that kind, and no other kind is accepted.
    """
    address = address.strip()
    kinds = (default,) if default else ("seat", "agent", "pool")
    kind, name = _split(f"{default}:{address}" if default and ":" not in address else address)
    if kind not in kinds or not name:
        forms = ", ".join(f"{kind}:NAME" for kind in kinds)
        raise InputError(
            f"'{one_line(address, 80)}' is not an address: use {forms}"
            f" (a name has up to {MAX_NAME} printable characters)"
        )
    return f"{kind}:{name}"


def _split(value: str) -> tuple[str, str]:
    """The prefix and the name, or an empty name if either is malformed."""
    prefix, _, name = value.partition(":")
    # An accent typed on one system must match the same accent typed on another.
    name = unicodedata.normalize("NFC", name.strip())
    valid = prefix.isascii() and prefix.isidentifier() and name.isprintable()
    return prefix.lower(), name if valid and max(len(prefix), len(name)) <= MAX_NAME else ""
