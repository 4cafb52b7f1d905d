"""The parts of a URL, and its text without credentials."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

# `urlsplit` would take the first part of a password that has a "/", as AWS keys do, for a host
# and port, and a "#" in an object's key for a fragment. A drive letter is too short for a scheme.
ORIGIN_PATTERN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.:-]+)://"
    r"(?:(?P<user>[^\s/?:]*)(?::(?P<password>(?!\d+/)[^\s@]*(?:@[^\s/@]*)*))?@)?"
    r"(?P<host>[^\s/?]*)",
    re.IGNORECASE,
)
URL_IN_TEXT_PATTERN = re.compile(r"[a-z][a-z0-9+.-]+://[^\s'\"]+", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """All of a URL except its key: what selects a file system, and what logs in to it."""

    scheme: str
    host: str
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)
    query: str = field(repr=False)

    @classmethod
    def from_url(cls, url: str) -> tuple[Self, str]:
        """Return the origin of `url`, and its key: the path after the host, with no leading `/`."""
        match = ORIGIN_PATTERN.match(url)
        assert match
        key, _, query = url[match.end() :].partition("?")
        return cls(**match.groupdict(), query=query), key.strip("/")

    def format_url(self, key: str) -> str:
        """Return the URL of `key` with its credentials. It must never be printed or stored."""
        login = [quote(unquote(part), safe="") for part in (self.user, self.password) if part]
        prefix = f"{':'.join(login)}@" if login else ""
        suffix = f"?{self.query}" if self.query else ""
        return f"{self.scheme}://{prefix}{self.host}/{key}{suffix}"

    def format_public_url(self, key: str) -> str:
        """Return the URL of `key` without its password, token or query."""
        is_account = self.user and not self.password and not self.scheme.startswith("http")
        prefix = f"{self.user}@" if is_account else ""  # also Azure's container@account
        return f"{self.scheme}://{prefix}{self.host}/{key}".removesuffix("/")


def is_url(text: str) -> bool:
    """Return whether `text` starts with a scheme, such as `s3://`."""
    return bool(ORIGIN_PATTERN.match(text))


def redact_urls(text: str) -> str:
    """Return `text`, without the credentials of any URL in it."""

    def redact_url(match: re.Match[str]) -> str:
        origin, key = Origin.from_url(match[0])
        return origin.format_public_url(key) if origin.user or origin.query else match[0]

    return URL_IN_TEXT_PATTERN.sub(redact_url, text)
