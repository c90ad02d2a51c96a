"""The openai SDK's HTTP clients: a lean one for model calls, and its usual one for files."""

import ipaddress
import ssl
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import openai

from jobmill.errors import BatchBlocked

MOST_REPLY_BYTES = 16_000_000
CONNECT_SECONDS = 10
KEEP_ALIVE_SECONDS = 30

CALL_OPTIONS: openai.RequestOptions = {
    # The SDK deep-copies its default for each option that is left out, at every call.
    "headers": {},
    "params": {},
    "max_retries": 0,
    "timeout": None,
    "security": {"bearer_auth": True},
}


class ReplyTooLarge(Exception):
    """Counted after decompression."""


def client_for_calls(base_url: str, api_key: str, *, may_use_proxy: bool) -> openai.AsyncOpenAI:
    """Only for `post(content=...)`."""
    proxy = _proxy_for(httpx2.URL(base_url)) if may_use_proxy else None
    return openai.AsyncOpenAI(
        **_sdk_arguments(base_url, api_key), http_client=_CallClient(_trust_store(), proxy)
    )


def client_for_files(base_url: str, api_key: str, timeout_seconds: float) -> openai.OpenAI:
    proxy = _proxy_for(httpx2.URL(base_url))
    return openai.OpenAI(
        **_sdk_arguments(base_url, api_key),
        timeout=httpx2.Timeout(timeout_seconds, connect=CONNECT_SECONDS),
        http_client=openai.DefaultHttpxClient(
            verify=_trust_store(), proxy=proxy, trust_env=False, follow_redirects=False
        ),
    )


def _sdk_arguments(base_url: str, api_key: str) -> dict[str, Any]:
    """The SDK appends its paths to the base URL, so a query and a login must go apart from it."""
    url, login = httpx2.URL(base_url), {}
    if url.userinfo:
        login["Authorization"] = aiohttp.encode_basic_auth(url.username, url.password)
    return {
        "base_url": url.copy_with(userinfo=b"", query=None),
        "api_key": api_key or "not-needed",
        "default_headers": login,
        "default_query": dict(url.params),
        "max_retries": 0,
    }


class _CallClient(httpx2.AsyncClient):
    """Posts bytes and reads the whole reply, straight through aiohttp.

    The SDK's own aiohttp client spends more CPU on cookies, redirects, URLs, header lists and
    stream wrappers than on the call. This one keeps no cookie and follows no redirect.
    """

    def __init__(self, trust: ssl.SSLContext, proxy: str | None) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=trust, keepalive_timeout=KEEP_ALIVE_SECONDS
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            proxy=proxy,
        )
        self._urls: dict[str, httpx2.URL] = {}

    def build_request(self, method: str, url: httpx2.URL | str, **parts: Any) -> httpx2.Request:
        address = f"{url}?{parts['params']}" if parts["params"] else str(url)
        if address not in self._urls:
            self._urls[address] = httpx2.URL(address)
        return httpx2.Request(
            method,
            self._urls[address],
            stream=httpx2.ByteStream(parts["content"]),
            extensions={"call": (address, parts["headers"], parts["content"])},
        )

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        address, headers, content = request.extensions["call"]
        body = bytearray()
        try:
            async with self._session.request(
                request.method, address, headers=headers, data=content, allow_redirects=False
            ) as reply:
                while chunk := await reply.content.readany():
                    body += chunk
                    if len(body) > MOST_REPLY_BYTES:
                        raise ReplyTooLarge
        except (aiohttp.ClientError, OSError) as error:
            raise httpx2.TransportError(_cause(error), request=request) from error
        return _WholeResponse(request, reply, bytes(body))

    async def aclose(self) -> None:
        await self._session.close()
        await super().aclose()


class _WholeResponse(httpx2.Response):
    """A reply that is read and decompressed already, and so needs no decoder."""

    def __init__(self, request: httpx2.Request, reply: aiohttp.ClientResponse, body: bytes) -> None:
        super().__init__(reply.status, stream=httpx2.ByteStream(body), request=request)
        self.headers = httpx2.Headers(reply.raw_headers, encoding="latin-1")
        self.is_closed = self.is_stream_consumed = True
        self._body = body

    @property
    def content(self) -> bytes:
        return self._body

    async def aread(self) -> bytes:
        return self._body


def _cause(error: Exception) -> str:
    """In our own words, since aiohttp's can quote a proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "Its certificate isn't trusted here (SSL_CERT_FILE)."
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "The proxy didn't pass it on (HTTPS_PROXY, HTTP_PROXY, NO_PROXY)."
    return ""


def _trust_store() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError:
        raise BatchBlocked(
            "bad_certificates",
            "SSL_CERT_FILE isn't a file of certificates. Correct it where the workers run.",
        ) from None


def _proxy_for(url: httpx2.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    for exempt in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(exempt.strip(), strict=False):
                return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(httpx2.InvalidURL):
        if httpx2.URL(proxy).scheme in ("http", "https"):
            return proxy
    raise BatchBlocked(
        "bad_proxy",
        "The proxy must be an http:// or https:// URL. Correct HTTPS_PROXY, HTTP_PROXY or "
        "ALL_PROXY where the workers run, or name the provider in NO_PROXY.",
    )
