"""Notifications: the channels that a caller's `notify` stands for, and sending to them."""

import logging
import secrets
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from typing import Annotated

from pydantic import BeforeValidator, Field

from jobmill import channels
from jobmill.errors import ForbiddenError, InputError, NotFinishedError, UnavailableError
from jobmill.logs import log
from jobmill.producers.backend import Backend
from jobmill.producers.handles import view_of
from jobmill.producers.operation import Flag, Http
from jobmill.store import fleet, outbox
from jobmill.store.connection import Store
from jobmill.store.lease import Lease
from jobmill.waiting import backoff, polls

MOST_CHANNELS = 20
ADVERT_SECONDS = 3
"""By then a worker has advertised a URL that was put in its data folder."""
RETRY_BACKOFFS = 10
"""The first wait for a channel that is down, in multiples of that for a model's call."""
LONGEST_RETRY_SECONDS = 1800

Channels = Annotated[
    Sequence[str],
    Field(max_length=MOST_CHANNELS),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Flag("CHANNEL|URL", repeats=True),
    Http(list[str]),
]


def channel_names(backend: Backend, given: Sequence[str], *, is_awaited: bool = False) -> list[str]:
    """A URL is kept in the data folder, unless a worker's settings have it already.

    One that no worker can get is refused, unless the caller waits and so can send to it.
    """
    if backend.adapter.face == "http" and any(map(channels.is_url, given)):
        raise ForbiddenError(
            "A request can't give a URL to notify. Name a channel that the workers' "
            "JOBMILL_CHANNELS lists."
        )
    channels.check_urls(urls := list(filter(channels.is_url, given)))
    for url in urls:
        with suppress(InputError, OSError) if is_awaited else nullcontext():
            _keep(backend, url)
    named = (channels.name_for(it) if it in urls else _listed(backend, it) for it in given)
    return list(dict.fromkeys(named))


def await_messages(
    backend: Backend, job_id: str, given: Sequence[str], *, sends_itself: bool = False
) -> None:
    """Those about a job, and any that have failed to reach the channels and URLs given.

    Each gets one more try, from here if no worker has its URL. Raises `UnavailableError`.
    """
    store, urls = backend.store, list(filter(channels.is_url, given))
    url_of = {channels.name_for(url): url for url in urls}
    failures = {
        it.id: it.failures
        for it in outbox.waiting(store)
        if it.job_id == job_id or (it.failures and it.channel in (*given, *url_of))
    }
    for _ in polls():
        left = [it for it in outbox.waiting(store) if it.id in failures]
        theirs = set() if sends_itself or not left else offered(backend) or set()
        untried = [it for it in left if it.failures == failures[it.id]]
        if not (untried := [it for it in untried if it.channel in (*theirs, *url_of)]):
            break
        for letter in untried:
            outbox.try_in(store, letter, 0)
            if letter.channel in theirs:
                backend.start_worker(needs_model=False)
            else:
                deliver(backend, letter.id, [url_of[letter.channel]])
    if left:
        numbers = {name: f"--notify URL {urls.index(url) + 1}" for name, url in url_of.items()}
        named = {numbers.get(it.channel, f"the channel {it.channel}") for it in left}
        raise UnavailableError(
            f"The report is made, but couldn't be sent to {', '.join(sorted(named))}, or to one of "
            "its recipients. Check that URL. Any worker that has it goes on trying for two days. "
            "Running this again sends it only to those that haven't had it."
        )


def deliver(backend: Backend, letter_id: str, urls: Sequence[str]) -> None:
    """One attempt, if the message is due and no other process is at it."""
    store, settings = backend.store, backend.settings
    key, me = store.keys.SENDER + letter_id, secrets.token_hex(8)
    if not (lease := Lease(store, key, me, settings.lease_seconds)).take():
        return
    with lease.kept():
        if not (letter := outbox.read(store, letter_id, store.now())):
            return
        cause = None
        try:
            message = worded(backend, letter)
            if message is None or _send(store, letter, message, urls):
                outbox.close(store, letter, was_sent=message is not None)
                return
        except NotFinishedError:
            return
        except Exception as error:  # One message mustn't hold up those behind it.
            cause = error
        letter.failures += 1
        tried = {"channel": letter.channel, "tries": letter.failures}
        log(logging.WARNING, "message not sent", cause, **tried)
        first = settings.backoff_seconds * RETRY_BACKOFFS
        outbox.try_in(store, letter, backoff(letter.failures, first, LONGEST_RETRY_SECONDS))
        outbox.note(store, letter)


def worded(backend: Backend, letter: outbox.Letter) -> channels.Message | None:
    if letter.job_id is None:
        return channels.Message(letter.title, letter.body)
    try:
        return view_of(backend, letter.job_id).message(letter.detail)
    except InputError:  # The job has been erased or forgotten.
        return None


def _send(
    store: Store, letter: outbox.Letter, message: channels.Message, urls: Sequence[str]
) -> bool:
    """To each recipient that hasn't had it. Returns whether all of them have now."""
    is_sent = True
    for url in urls:
        senders = channels.recipients(url)
        is_sent &= bool(senders)
        for number, sender in enumerate(senders.values()):
            if (recipient := f"{channels.name_for(url)} {number}") in letter.sent_to:
                continue
            if channels.send(sender, message):
                letter.sent_to.append(recipient)
                outbox.note(store, letter)
            else:
                is_sent = False
    return is_sent


def unsendable(backend: Backend, letters: Iterable[outbox.Letter]) -> set[str]:
    """The channels of those that have failed, or that no live worker could send."""
    names = offered(backend) or ()
    return {it.channel for it in letters if it.failures or it.channel not in names}


def offered(backend: Backend) -> set[str] | None:
    """The team's channels that some worker has. None while that can't be known."""
    workers, start = fleet.live_workers(backend.store), f"{backend.store.team}/"
    if not (workers or backend.is_embedded):
        return None
    names = [name for worker in workers for name in worker.channels]
    names += channels.known(backend.settings) if backend.is_embedded else ()
    return {name.removeprefix(start) for name in names if name.startswith(start)}


def named_channels(names: Iterable[str]) -> list[str]:
    """Without those that only stand for a URL."""
    return sorted(name for name in names if not name.startswith("url-"))


def _listed(backend: Backend, name: str) -> str:
    if (names := offered(backend)) is not None and name not in names:
        listed = ", ".join(named_channels(names)) or "none"
        # The name isn't repeated, since it may be a token that has lost its scheme.
        raise InputError(
            f"The workers have no channel of the name that --notify gives. They have: {listed}. "
            "Add NAME=URL to their JOBMILL_CHANNELS."
        )
    own = channels.known(backend.settings).get(f"{backend.store.team}/{name}", [])
    channels.check_urls(own, f"the channel {name}'s")
    return name


def _keep(backend: Backend, url: str) -> None:
    if (name := channels.name_for(url)) in (offered(backend) or ()):
        return
    file = channels.keep(backend.settings, backend.store.team, url)
    for _ in polls(ADVERT_SECONDS):
        if (names := offered(backend)) is None:
            backend.notify_once(f"Only workers that have {file.parents[1]} can use this URL.")
        if names is None or name in names:
            return
    file.unlink()
    raise InputError(
        "A URL to notify is a secret, so it never goes through Redis, and no worker has this "
        "one or shares this data folder. Add NAME=URL to the workers' JOBMILL_CHANNELS, and "
        "give --notify NAME."
    )
