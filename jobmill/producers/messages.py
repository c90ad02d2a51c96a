"""The operations that show a team's channels, and the messages that have been raised for them."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from jobmill.errors import JobmillError
from jobmill.producers.backend import Backend
from jobmill.producers.notifying import named_channels, offered, unsendable, worded
from jobmill.producers.operation import Listing
from jobmill.store import outbox


class Channel(BaseModel):
    name: str
    is_failing: bool = Field(description="A message to it has failed, and is being tried again.")


class ListChannels(Listing):
    """The channels that the live workers can send to. Their URLs stay with the workers."""

    route = "GET /channels"
    name_of_items = "channels"

    def items(self, backend: Backend, start: int) -> Iterator[Channel]:
        failing = unsendable(backend, outbox.waiting(backend.store))
        for name in named_channels(offered(backend) or ())[start:]:
            yield Channel(name=name, is_failing=name in failing)

    def run(self, backend: Backend) -> list[Channel]:
        return super().run(backend)


class RaisedMessage(BaseModel):
    id: str
    channel: str
    raised_at: datetime
    state: Literal["waiting", "failing", "no_channel", "sent", "dropped", "given_up"] = Field(
        description="With `no_channel`, no live worker has its channel. One is `dropped` if its "
        "report was erased or cancelled first, and `given_up` after two days."
    )
    failures: int = Field(description="The attempts that have failed, while it is tried again.")
    schedule: str | None = Field(description="That whose trouble it tells of.")
    news: str | None = Field(description='What has happened to that, such as "has failed".')
    job_id: str | None = Field(description="Otherwise, the job whose result it tells of.")
    is_whole: bool = Field(description="It has that whole result, and not only the changes.")
    title: str | None = None
    body: str | None = Field(default=None, description="A schedule's isn't kept once it is sent.")


class ListMessages(Listing):
    """The latest 200 reports, alerts and warnings for channels, and whether each was sent."""

    route = "GET /messages"
    name_of_items = "messages"

    unsent: bool = False
    """Only those that wait, or that were given up."""
    text: bool = False
    """With each one's title and body, as they would be worded now."""

    def items(self, backend: Backend, start: int) -> Iterator[RaisedMessage]:
        names = offered(backend) or ()
        found = outbox.posted(backend.store)
        wanted = [it for it in found if not self.unsent or it[1] in (None, "given_up")]
        for letter, fate in wanted[start:]:
            is_lost = letter.channel not in names
            message = RaisedMessage(
                **letter.model_dump(include={"id", "channel", "failures", "schedule", "job_id"}),
                raised_at=datetime.fromtimestamp(letter.posted_at, UTC),
                state=fate
                or ("no_channel" if is_lost else "failing" if letter.failures else "waiting"),
                news=letter.schedule and letter.detail,
                is_whole=not letter.detail,
            )
            with suppress(JobmillError):  # Its job may be unfinished, or out of reach.
                if self.text and (words := worded(backend, letter)):
                    message.title, message.body = words.title, words.body or None
            yield message

    def run(self, backend: Backend) -> list[RaisedMessage]:
        return super().run(backend)
