"""Channels: names for the Apprise URLs that notifications go to, and sending to those.

A URL is a secret. It stays in a worker's settings or data folder, and all else has its name.
"""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jobmill.errors import InputError
from jobmill.schemas.callers import DEFAULT_TEAM
from jobmill.schemas.kinds import how_to_install
from jobmill.settings import Settings, revealed

DEFAULT = "default"
SEND_SECONDS = 30

_NAMED = re.compile(r"(?:(?P<team>[a-z0-9_-]+)/)?(?P<name>[\w-]{1,60})=(?P<url>\w+://.+)")
# Apprise escapes markup for each service, but lets these through to call a whole channel.
_MENTION = re.compile(r"(?<=<)(?=[!@#]|at>)|(?<=@)(?=(?:everyone|here|channel|all|room)\b)", re.I)


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    """Plain text."""
    page: Callable[[], bytes] | None = None
    """Makes the HTML that mail carries as a file."""


def known(settings: Settings) -> dict[str, list[str]]:
    """The URLs of each channel that this process can send to, by "TEAM/NAME"."""
    listed = [(DEFAULT_TEAM, DEFAULT, url) for url in revealed(settings.notify_urls).split()]
    for number, entry in enumerate(revealed(settings.channels).split(), 1):
        if not (found := _NAMED.fullmatch(entry)):
            raise InputError(
                f"Bad setting JOBMILL_CHANNELS: entry {number} isn't NAME=URL. Separate the "
                "entries with spaces, as in support=slack://TOKEN oncall=mailtos://USER:KEY@HOST."
            )
        listed.append((found["team"] or DEFAULT_TEAM, found["name"], found["url"]))
    channels = defaultdict(list)
    for team, name, url in dict.fromkeys(listed):
        channels[f"{team}/{name}"].append(url)
        channels[f"{team}/{name_for(url)}"] = [url]
    with suppress(OSError):
        for file in _folder(settings).glob("*/url-*"):
            channels[f"{file.parent.name}/{file.name}"] = [file.read_text("utf-8")]
    return dict(channels)


def is_url(name_or_url: str) -> bool:
    return not re.fullmatch(r"[\w-]{1,60}", name_or_url)


@lru_cache(maxsize=1000)
def name_for(url: str) -> str:
    """Of a URL that was given none. The hash is slow and short, so it gives no password away."""
    return "url-" + hashlib.scrypt(url.encode(), salt=b"jobmill", n=2**13, r=8, p=1, dklen=5).hex()


def keep(settings: Settings, team: str, url: str) -> Path:
    """For the workers that have this data folder."""
    (folder := _folder(settings)).mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / team).mkdir(exist_ok=True)
    (draft := folder / team / f"draft-{os.getpid()}-{name_for(url)}").touch(0o600)
    draft.write_text(url, "utf-8")
    return draft.replace(folder / team / name_for(url))


def check_urls(urls: Sequence[str], place: str = "--notify") -> None:
    for number, url in enumerate(urls, 1):
        if not recipients(url):
            raise InputError(
                f"Apprise doesn't understand {place} URL {number}, which isn't shown as it may "
                "hold a secret. Give one such as slack://TOKEN/#channel, mailtos://USER:KEY@HOST "
                "or, for a webhook of your own, jsons://HOST/PATH."
            )


def recipients(url: str) -> dict[str, Any]:
    """A sender for each mailbox or channel of a URL, so that one can fail without the others."""
    if not find_spec("apprise"):
        raise InputError(how_to_install("report"))
    import apprise
    from apprise.plugins.email import NotifyEmail

    # With its own images, a service would fetch them from Apprise's site.
    asset = apprise.AppriseAsset(
        app_id="jobmill", app_desc="jobmill", image_url_mask="", image_url_logo=""
    )
    senders: dict[str, Any] = {}
    for number, service in enumerate(apprise.Apprise(url, asset=asset)):
        targets: dict[str, Any] = {"": None}
        if isinstance(service, NotifyEmail):
            copied = [(False, address) for address in sorted(service.cc | service.bcc)]
            targets = {target[1]: target for target in [*copied, *service.targets]}
            service.cc, service.bcc = set(), set()
        elif isinstance(several := getattr(service, "targets", None), list) and several[1:]:
            targets = {repr(target): target for target in several}
        for name, target in targets.items():
            sender: Any = copy(service)
            senders[f"{number} {name}"] = sender
            if target is not None:
                sender.targets = [target]
    return senders


def send(sender: Any, message: Message) -> bool:
    import apprise
    from apprise.attachment.memory import AttachMemory
    from apprise.plugins.email import NotifyEmail
    from apprise.plugins.workflows import APIVersion, NotifyWorkflows

    for name in "apprise", "urllib3":  # Their warnings quote parts of a URL.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    title, body = (_MENTION.sub("\u2060", text) for text in (message.title, message.body))
    page: Any = None
    if isinstance(sender, NotifyEmail) and message.page:
        page = AttachMemory(message.page(), "report.html", "text/html")  # type: ignore[no-untyped-call]
    if isinstance(sender, NotifyWorkflows):
        body = re.sub("\n+", "\n\n", body)  # A card's text is Markdown, which joins single lines.
        if "platform." in sender.host and not sender.power_automate:
            # Power Platform's hosts have only this path, which the short form of a URL can't show.
            sender.power_automate, sender.api_version = True, APIVersion.POWER_AUTOMATE
    services = apprise.Apprise(sender, asset=sender.asset)
    return bool(services.notify(body, title, body_format="text", attach=page, timeout=SEND_SECONDS))


def _folder(settings: Settings) -> Path:
    return settings.data_dir.expanduser().absolute() / "channels"
