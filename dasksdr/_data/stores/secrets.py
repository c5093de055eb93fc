"""Keep passwords, tokens and keys out of messages and logs."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

_SECRET_OPTION = re.compile("auth|cookie|credential|connection_string|key|pass|secret|sig|token")
# A password may hold slashes, but digits and a slash after the colon are a port.
_LOGIN = re.compile(r"(?<=://)([^/\s:]*:(?!\d+/)\S*|[^/\s]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")


def redact(text: object, secrets: Iterable[str] = ()) -> str:
    """The text without the logins and queries of its URLs, and without the `secrets`."""
    text = _QUERY.sub(r"\1", _LOGIN.sub("", str(text)))
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text


def find_secrets(url: str, options: Mapping[str, Any]) -> tuple[str, ...]:
    """What a client might repeat in an error. It may cut a login up, taking it for a path."""
    logins = [login for login in _LOGIN.findall(url) if ":" in login]
    pieces = [piece for login in logins for piece in re.split("[:/@?#]", login) if piece]
    return (*pieces, *_secrets(options))


def _secrets(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, secret or bool(_SECRET_OPTION.search(str(name).lower())))
    elif secret and isinstance(value, str) and value.strip():
        yield value.strip()


def split_login(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Move the login and query of an HTTP URL to its options.

    fsspec logs every URL that it reads, and the name of a chunk cannot follow a query.
    """
    *caches, last = url.split("::")
    if not last.startswith(("http://", "https://")):
        return url, options
    parts = urlsplit(last)
    own = dict(options.get(parts.scheme, {}) if caches else options)
    login, _, host = parts.netloc.rpartition("@")
    if login:
        pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        basic = f"Basic {b64encode(pair.encode()).decode()}"
        own["headers"] = {"Authorization": basic, **own.get("headers", {})}
    if parts.query:
        own["params"] = dict(
            parse_qsl(parts.query, keep_blank_values=True), **own.get("params", {})
        )
    bare = parts._replace(netloc=host, query="").geturl()
    return "::".join([*caches, bare]), {**options, parts.scheme: own} if caches else own
