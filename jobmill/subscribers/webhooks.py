"""Delivers the topic's events to the operator's endpoints.

Each endpoint is a subscriber group of which every worker is a member, so any worker may die. No
error or log line quotes a URL, as one can hold a secret.
"""

import asyncio
import base64
import hashlib
import logging
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from urllib.request import getproxies

import aiohttp
import orjson
from standardwebhooks import Webhook
from yarl import URL

from jobmill.background import BackgroundLoop
from jobmill.errors import InputError, JobmillError, NotFoundError
from jobmill.logs import log
from jobmill.schemas.callers import DEFAULT_TEAM, TEAM_NAME
from jobmill.schemas.events import EventFilter
from jobmill.settings import Settings, revealed
from jobmill.store.connection import Store
from jobmill.store.events.groups import WEBHOOK
from jobmill.store.events.readers import Failure, Member, Taken
from jobmill.store.events.replay import ArchiveUnreadableError, MissingEventsError
from jobmill.waiting import backoff_ceiling, retry_after

MOST_ENDPOINTS = 50
SHORTEST_SECRET_BYTES = 24

LONGEST_RETRY_AFTER_SECONDS = 3600

_ABOUT_THE_EVENT = (400, 409, 413, 422)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

NARROWEST, WIDEST = 2, 32
MOST_OPEN = 128
STRAGGLES_AFTER = 3 * WIDEST
"""A request that this many answers have overtaken is hanging, and gives up its place. An endpoint
that is slow for all overtakes none, and so is sent no more."""
LONGEST_REST_SECONDS = 30

POLL_SECONDS = 0.5
BUSY_POLL_SECONDS = 0.1
GATHER_SECONDS = 0.01
"""Requests that end this close together are settled, and replaced, in one step."""
LAST_DELIVERIES_SECONDS = 1.5


@dataclass(frozen=True)
class Endpoint:
    name: str
    """Also its group's. It is safe to show."""
    url: URL = field(repr=False)
    wanted: EventFilter
    signers: list[Webhook] = field(repr=False)
    team: str

    def headers(self, event_id: str, body: bytes) -> dict[str, str]:
        # Dots separate the parts of what is signed, so the id has none.
        message_id, now = event_id.replace(".", "_"), datetime.now(UTC)
        return {
            "content-type": "application/cloudevents+json; charset=utf-8",
            "user-agent": "jobmill",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(
                signer.sign(message_id, now, body.decode()) for signer in self.signers
            ),
        }


def read_endpoints(settings: Settings) -> list[Endpoint]:
    if len(settings.webhook_urls) > MOST_ENDPOINTS:
        raise InputError(
            f"Bad setting JOBMILL_WEBHOOK_URLS: it has more than {MOST_ENDPOINTS} endpoints."
        )
    try:
        wanted = EventFilter.of(types=settings.webhook_types)
    except InputError as error:
        raise InputError(f"Bad setting JOBMILL_WEBHOOK_TYPES: {error}") from None
    entries = enumerate(map(_with_team, settings.webhook_urls), 1)
    urls = dict.fromkeys((team, _url(text, number)) for number, (team, text) in entries)
    signers: dict[str, list[Webhook]] = {}
    for team, secret in map(_with_team, revealed(settings.webhook_secret).split(",")):
        signers.setdefault(team, []).append(_signer(secret))
    # With another team's secret, a receiver could forge that team's deliveries.
    if unsigned := sorted({team for team, _ in urls} - signers.keys()):
        raise InputError(
            f"Bad setting JOBMILL_WEBHOOK_SECRET: the team {unsigned[0]} has an endpoint, and no "
            f"secret of its own. Add {unsigned[0]}=whsec_..., from `jobmill webhooks secret`."
        )
    return [Endpoint(_name(url), url, wanted, signers[team], team) for team, url in urls]


def _with_team(entry: str) -> tuple[str, str]:
    """A URL or a secret is the default team's, unless `TEAM=` comes before it."""
    named = re.fullmatch(rf"({TEAM_NAME})=((?:https?://|whsec_).*)", entry.strip())
    return (named[1], named[2]) if named else (DEFAULT_TEAM, entry.strip())


def _url(text: str, number: int) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port and len(text.split()) == 1:
            return url
    except ValueError:
        pass
    raise InputError(
        f"Bad setting JOBMILL_WEBHOOK_URLS: entry {number} isn't a URL that starts with https:// "
        "or http://. Separate URLs with commas, and write a comma within one as %2C."
    )


def _name(url: URL) -> str:
    """Without the user and password, so that an endpoint keeps its place when they change."""
    digest = hashlib.sha256(str(url.with_user(None)).encode()).hexdigest()
    return f"{WEBHOOK}{url.raw_host}:{digest[:8]}"


def _signer(secret: str) -> Webhook:
    encoded = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < SHORTEST_SECRET_BYTES:
        raise InputError(
            "Bad setting JOBMILL_WEBHOOK_SECRET: webhooks are signed, with a secret of "
            f"{SHORTEST_SECRET_BYTES} bytes or more in base64. `jobmill webhooks secret` makes one."
        )
    return Webhook(key)


@dataclass(frozen=True)
class Refusal:
    reason: str
    """Holds nothing of the URL or of the reply's body."""
    blames_endpoint: bool = True
    retry_after: float = 0


class Sender:
    """Posts to one endpoint, from an event loop apart from the jobs', in a thread of its own."""

    def __init__(self, endpoint: Endpoint, timeout_seconds: float) -> None:
        self._endpoint = endpoint
        self._timeout_seconds = timeout_seconds
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="Sender", daemon=True).start()

    def send(self, body: bytes) -> Future[Refusal | None]:
        return asyncio.run_coroutine_threadsafe(self._post(body), self._loop)

    def close(self) -> None:
        async def close_session() -> None:
            await self._session.close()

        asyncio.run_coroutine_threadsafe(close_session(), self._loop)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self._timeout_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            # With it, aiohttp reads the environment for each request, in a thread.
            trust_env=bool(getproxies()) and self._endpoint.url.host not in _LOOPBACK,
        )

    async def _post(self, body: bytes) -> Refusal | None:
        try:
            headers = self._endpoint.headers(orjson.loads(body)["id"], body)
            async with self._session.post(
                self._endpoint.url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                status = reply.status
        except TimeoutError:
            return Refusal(f"No answer within {self._timeout_seconds:g} s.")
        except Exception as error:
            return Refusal(_describe(error))
        if 200 <= status < 300:
            return None
        if 300 <= status < 400:
            return Refusal(f"HTTP {status}. Redirects aren't followed: configure the final URL.")
        asked = retry_after(reply.headers, LONGEST_RETRY_AFTER_SECONDS)
        return Refusal(f"HTTP {status}.", status not in _ABOUT_THE_EVENT, asked)


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed. Check the endpoint's certificate."
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "The host's name doesn't resolve."
    number = getattr(error, "errno", None)
    return f"{os.strerror(number) if number else type(error).__name__}."


class Throttle:
    """How many requests an endpoint may be sent now, judged by how the last ones went.

    A request is known by any key that no other open one has.
    """

    def __init__(self, backoff_seconds: float) -> None:
        self.problem: str | None = None
        """Set while the endpoint counts as down."""
        self._backoff_seconds = backoff_seconds
        self._width = NARROWEST
        self._answers = 0
        self._answers_at_start: dict[object, int] = {}
        self._doubt: str | None = None
        self._bad_rounds = 0
        self._rests_until = 0.0

    @property
    def rest_seconds(self) -> float:
        return max(self._rests_until - time.monotonic(), 0)

    @property
    def room(self) -> int:
        if self.rest_seconds or self._doubt:
            return 0
        return max(min(self._width - self._busy, MOST_OPEN - len(self._answers_at_start)), 0)

    def note_start(self, request: object) -> None:
        self._answers_at_start[request] = self._answers

    def note_ends(self, outcomes: Mapping[object, Refusal | None]) -> None:
        troubles = {key: end for key, end in outcomes.items() if end and end.blames_endpoint}
        if answers := len(outcomes) - len(troubles):
            self._answers += answers
            self._width = min(self._width + answers, WIDEST)
            self._doubt = self.problem = None
            self._bad_rounds = 0
        for request in outcomes:
            # A failure says nothing of an endpoint that has answered others since it began.
            if self._answers_at_start.pop(request) == self._answers:
                self._doubt = troubles[request].reason
        if asked := max((refusal.retry_after for refusal in troubles.values()), default=0):
            self._width = max(self._width // 2, NARROWEST)
            self.rest(asked)
        if self._doubt and not self._busy:
            self._back_off()

    def note_idle(self) -> None:
        self._bad_rounds = 0

    def rest(self, seconds: float) -> None:
        self._rests_until = max(self._rests_until, time.monotonic() + seconds)

    @property
    def _busy(self) -> int:
        return sum(self._answers - n < STRAGGLES_AFTER for n in self._answers_at_start.values())

    def _back_off(self) -> None:
        """While it is down, only probe it. The events not yet taken cost nothing where they are."""
        self.problem, self._doubt, self._width = self._doubt, None, NARROWEST
        self._bad_rounds += 1
        self.rest(backoff_ceiling(self._bad_rounds, self._backoff_seconds, LONGEST_REST_SECONDS))


class Dispatcher(BackgroundLoop):
    def __init__(
        self, settings: Settings, store: Store, endpoint: Endpoint, leaving: "Leaving"
    ) -> None:
        """Joins at once, so that the endpoint gets the events of this worker's first jobs."""
        super().__init__()
        self._settings = settings
        self._store = store.for_team(endpoint.team)
        self._endpoint = endpoint
        self._leaving = leaving
        self._sender = Sender(endpoint, settings.webhook_timeout_seconds)
        self._member = self._join()
        self._throttle = Throttle(settings.backoff_seconds)
        self._open: dict[Future[Refusal | None], Taken] = {}
        self._problem: str | None = None
        self._nothing_left = threading.Event()

    def step(self) -> float:
        """Sends what there is room for, and settles what has ended so far."""
        if room := self._throttle.room:
            for taken in self._take(room):
                request = self._sender.send(taken.event)
                self._open[request] = taken
                self._throttle.note_start(request)
        if self._open and wait(self._open, BUSY_POLL_SECONDS, FIRST_COMPLETED).done:
            self._settle(wait(self._open, GATHER_SECONDS).done)
        if self._open:
            return 0
        return POLL_SECONDS if self._nothing_left.is_set() else self._throttle.rest_seconds

    def stop(self) -> None:
        """A healthy endpoint gets a moment more: an embedded worker stops as its batch ends."""
        seconds = self._leaving.seconds_left()
        if not self._throttle.rest_seconds:
            self._nothing_left.wait(seconds)
        # It doesn't wait for open requests, which a dead endpoint may hold for a whole timeout.
        self._stopped.set()
        self._member.close()
        self._sender.close()

    def _join(self) -> Member:
        return Member(
            self._store,
            self._settings,
            self._endpoint.name,
            self._endpoint.wanted,
            "now",
            replace_filter=True,
            on_gap=self._pass_gap,
        )

    def _pass_gap(self, gap: MissingEventsError) -> None:
        if isinstance(gap, ArchiveUnreadableError):
            raise gap
        log(logging.ERROR, "webhook missed events", endpoint=self._endpoint.name, problem=str(gap))

    def _take(self, most: int) -> list[Taken]:
        is_leaving = self._leaving.deadline is not None
        seconds = 0 if is_leaving or self._open else POLL_SECONDS
        try:
            # Mixed, or retries of events that it always refuses could pass for an outage.
            page = self._member.take(most, seconds, mixed=True)
        except NotFoundError:
            self._member.close()
            self._member = self._join()
            return []
        except JobmillError as error:
            self._report(str(error))
            self._throttle.rest(LONGEST_REST_SECONDS)
            return []
        if self._member.is_idle and not page and not self._open:
            self._throttle.note_idle()
            if is_leaving:
                self._nothing_left.set()
        return page

    def _settle(self, ended: set[Future[Refusal | None]]) -> None:
        refusals: dict[object, Refusal | None] = {request: request.result() for request in ended}
        outcomes = [(self._open.pop(request), refusals[request]) for request in ended]
        self._throttle.note_ends(refusals)
        self._report(self._throttle.problem)
        done = [taken.position for taken, refusal in outcomes if refusal is None]
        self._member.settle(done, [self._failure(t, refusal) for t, refusal in outcomes if refusal])

    def _failure(self, taken: Taken, refusal: Refusal) -> Failure:
        waits = self._settings.webhook_retry_seconds
        if taken.failures < len(waits):
            seconds = max(waits[taken.failures] * random.uniform(1, 1.2), refusal.retry_after)
            return Failure(taken.position, refusal.reason, seconds)
        place = {"endpoint": self._endpoint.name, "position": taken.position}
        log(logging.ERROR, "webhook set aside", None, **place, problem=refusal.reason)
        return Failure(taken.position, refusal.reason, None)

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log(
                logging.WARNING, "webhook is failing", endpoint=self._endpoint.name, problem=problem
            )
        elif self._problem and not problem:
            log(logging.INFO, "webhook has recovered", endpoint=self._endpoint.name)
        self._problem = problem


class Leaving:
    """One deadline for all of a worker's dispatchers, which are stopped one after another."""

    deadline: float | None = None

    def seconds_left(self) -> float:
        self.deadline = self.deadline or time.monotonic() + LAST_DELIVERIES_SECONDS
        return max(self.deadline - time.monotonic(), 0)


def webhook_dispatchers(settings: Settings, store: Store) -> list[BackgroundLoop]:
    """One for each endpoint, so that a dead one holds up no other. Raises `InputError`."""
    if not settings.webhook_urls:
        return []
    leaving = Leaving()
    return [Dispatcher(settings, store, endpoint, leaving) for endpoint in read_endpoints(settings)]
