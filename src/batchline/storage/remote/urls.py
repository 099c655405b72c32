"""URLs, taken apart so that their credentials stay out of names, keys and messages."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self
from urllib.parse import parse_qsl, quote, unquote

from batchline.core.errors import Error
from batchline.core.hashing import digest

WEB = ("http", "https")
_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]+://"
# A password may hold / and ?, but what follows a port or an IPv6 address is a path.
_LOGIN = r"(?!\[[0-9a-fA-F:.]+\](?::\d+)?/)[^/?\n]*(?::(?!\d+[/?])(?:[^?\n]*|[^@\s]*))?@"
_URL = rf"(?s)({_SCHEME})({_LOGIN})?([^/?#]*)/?(.*)"
# The ways to sign a URL: the parameters that show that one is in use, and a pattern for the rest of its parameters.
_SIGNATURE_SCHEMES = (
    ({"x-amz-signature"}, "x-amz-(algorithm|credential|date|expires|signedheaders|security-token|content-sha256)"),
    ({"x-goog-signature"}, "x-goog-(algorithm|credential|date|expires|signedheaders)"),
    ({"signature", "awsaccesskeyid"}, "expires|x-amz-security-token"),
    ({"signature", "googleaccessid"}, "expires"),
    ({"signature", "key-pair-id"}, "expires|policy|hash-algorithm"),  # CloudFront
    ({"signature", "keyname"}, "expires|urlprefix"),  # Google Cloud CDN
    ({"sig", "sv"}, "s[eiprst]|srt|sip|spr|sdd|ses|sk[estv]|s(ko|kt|ao|uo|c|duo|kdut)id"),  # Azure
)
_SECRET_NAME = (
    r"(?i).*(token|secret|passw|passphrase|credential|signature|cookie|connection.?string|(api|access|account).?key).*"
    r"|(.*[^a-z])?(key|auth|authorization|sig|pwd|pass|jwt|hmac)([^a-z].*)?|.*(?-i:[a-z]Key)"
)


def is_url(text: str) -> bool:
    """Whether the text starts with a protocol, as `s3://` is."""
    return re.match(_SCHEME, text) is not None


def is_secret_name(name: str) -> bool:
    """Whether a query parameter, header or option is named as credentials usually are."""
    return re.fullmatch(_SECRET_NAME, name) is not None


def without_credentials(text: str) -> str:
    """Any text, less the logins and whole queries of the URLs in it."""
    return re.sub(rf"({_SCHEME}[^?\n]*)\?[^\s'\"]*", r"\1", _without_logins(text))


def without_secrets(url: str) -> str:
    """A URL less its login, signature and tokens. The parameters that choose the content stay."""
    place, _, query = _without_logins(url).partition("?")
    names = [unquote(pair.partition("=")[0]) for pair in query.split("&")]
    secret = _signing_parameters(names) | set(filter(is_secret_name, names))
    kept = "&".join(pair for pair, name in zip(query.split("&"), names, strict=True) if name not in secret)
    return f"{place}?{kept}" if kept or (not secret and "?" in url) else place


def split_urls(text: str) -> list[str]:
    """The URLs that are joined by `::`, as WebDataset writes them."""
    return re.split(r"::(?=\w+://)", text)


def _without_logins(text: str) -> str:
    return re.sub(f"({_SCHEME}){_LOGIN}", r"\1", text)


def _signing_parameters(names: list[str]) -> set[str]:
    present = {name.lower() for name in names}
    in_use = ["|".join([*marks, rest]) for marks, rest in _SIGNATURE_SCHEMES if marks <= present]
    return {name for name in names if any(re.fullmatch(pattern, name.lower()) for pattern in in_use)}


@dataclass(frozen=True)
class Address:
    """A URL in parts. Its repr shows no credentials."""

    protocol: str
    host: str  # or bucket
    path: str  # as plain text, with no slash in front
    login: str = field(default="", repr=False)  # user:password
    query: str = field(default="", repr=False)
    typed_path: str | None = None  # a signature covers the path as it was spelt

    @classmethod
    def parse(cls, url: str) -> Self:
        """Take apart a text that `is_url` accepts."""
        match = re.fullmatch(_URL, url)
        assert match is not None
        protocol, login, host, rest = match[1][:-3].lower(), unquote((match[2] or "")[:-1]), match[3], match[4]
        if protocol in WEB:
            path, _, query = rest.partition("#")[0].partition("?")
            return cls(protocol, host, unquote(path), login, query, path)
        if re.search(r"\?[^/]*=", rest):
            raise Error(f"{without_credentials(url)} has a query, which only http takes. Use storage_options=.")
        return cls(protocol, host, rest, login)

    @property
    def name(self) -> str:
        """Safe to show and to store."""
        return f"{self.protocol}://{self.host}/{self.path}"

    @cached_property
    def url(self) -> str:
        """What to ask the server for. The login goes apart."""
        if self.protocol not in WEB:
            return self.name
        path = quote(self.path) if self.typed_path is None else quote(self.typed_path, "%/:@!$&'()*+,;=[]")
        query = quote(self.query, "%/:@!$&'()*+,;=[]?")
        return f"{self.protocol}://{self.host}/{path}{query and '?'}{query}"

    @property
    def variant(self) -> str:
        """A digest of the query, which may choose the content. Signing a URL again leaves it as it is."""
        pairs = parse_qsl(self.query, keep_blank_values=True, errors="backslashreplace")
        signing = _signing_parameters([name for name, _ in pairs])
        choices = sorted((pair for pair in pairs if pair[0] not in signing), key=lambda pair: pair[0])
        return digest(choices)[:16] if choices else ""

    def at(self, path: str) -> Self:
        """Another path on the same server, with the same credentials."""
        return replace(self, path=path, typed_path=None)
