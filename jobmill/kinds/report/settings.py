"""How a series is made. Its first input fixes that, and every later input inherits it."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, field_validator

from jobmill.errors import InputError
from jobmill.files.dates import DateOrder
from jobmill.files.notices import as_argument
from jobmill.files.record import header_key
from jobmill.files.tickets import ReadOptions
from jobmill.kinds.report.report import ReportOptions, Unit
from jobmill.kinds.summarize.fields import Field, read_fields
from jobmill.llm.languages import language_name
from jobmill.producers.operation import Flag
from jobmill.schemas import descriptions

MAX_BY_COLUMNS = 10

_COUNTED_AS: dict[str, Literal["choice", "number"]] = {
    **dict.fromkeys(("choice", "choices", "boolean"), "choice"),
    **dict.fromkeys(("integer", "number"), "number"),
}
_COLUMNS = (
    "id_column",
    "text_columns",
    "group_by",
    "reply_column",
    "date_column",
    "customer_column",
    "by",
)

SHAPE_TEXT = frozenset(
    {"text_columns", "group_by", "reply_column", "include_notes", "public_codes"}
)
READ_AGAIN = SHAPE_TEXT | {"language", "prompt", "fields", "redact", "encoding"}
REDATE = {"date_column", "date_order", "date_language", "timezone"}


class ReportSettings(BaseModel):
    """The options of a report, beyond those of a summary, that its series remembers."""

    model_config = ConfigDict(use_attribute_docstrings=descriptions.are_read)

    date_column: str | None = None
    """The column that says when a ticket was opened. Default: one with a usual name."""
    date_order: DateOrder | None = None
    """For dates such as 03/04/2026."""
    date_language: str | None = None
    """Of the months' names, such as pl, if they can be read in two ways."""
    timezone: str | None = None
    """A zone such as Asia/Seoul, to which Unix times and those with an offset are moved. Default:
    dates as they are written."""
    customer_column: str | None = None
    """The column that says who wrote, or `none`. It is kept only as a hash."""
    period: Unit = "week"
    """How long a time a report covers. Hours need times of day. Default: the series' own, or else a
    week from Monday."""
    by: Annotated[Sequence[str], AfterValidator(tuple)] = ()
    """A column in which to show where a change is concentrated. Repeat it for up to ten."""
    read: Annotated[int | Literal["all"] | None, Flag("N|all")] = None
    """The most tickets for the model to read. A classifier places the rest. 0 needs no model."""
    ticket_url: str | None = None
    """Links the page's tickets, of which it lists up to 100 a topic, as in
    https://help.example.com/tickets/{id}. A source's tickets are linked without it."""

    @field_validator("by", mode="before")
    @classmethod
    def _are_few(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) > MAX_BY_COLUMNS:
            raise InputError(f"A report takes at most {MAX_BY_COLUMNS} --by columns.")
        return [given] if isinstance(given, str) else given

    @field_validator("read", mode="before")
    @classmethod
    def _is_a_count(cls, given: Any) -> Any:
        if given in (None, "", "all"):
            return given or None
        if not re.fullmatch(r"[0-9]{1,9}", str(given)):
            raise InputError("--read takes a number of tickets, such as 1000 or 0, or `all`.")
        return int(given)

    @field_validator("ticket_url")
    @classmethod
    def _is_a_link(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[^\s{/]+/\S*\{id\}\S*", url):
            raise InputError("Give the tickets' URL as https://help.example.com/tickets/{id}.")
        return url


class SeriesSettings(ReportSettings, ReadOptions):
    """Each is the option of a report that has its name."""

    language: str | None = None
    prompt: str | None = None
    fields: tuple[Field, ...] = ()
    redact: bool = False
    model: str | None = None

    def applied_to(self, options: ReportOptions) -> ReportOptions:
        """A report job is given only the settings that its figures and words depend on."""
        counted = {it.name: _COUNTED_AS[it.type] for it in self.fields if it.type in _COUNTED_AS}
        same = {"timezone": self.timezone, "by": self.by, "ticket_url": self.ticket_url}
        return options.model_copy(
            update=same
            | {"unit": self.period, "language": self.language or "English", "fields": counted}
        )

    def as_flags(self, names: set[str] | None = None) -> str:
        """Those that aren't the default, of all or of these."""
        chosen = self.model_dump(exclude_defaults=True, include=names)
        return ", ".join(_shown(name, getattr(self, name)) for name in chosen)


class Change(NamedTuple):
    name: str
    old: Any
    new: Any

    def __str__(self) -> str:
        effect = f" {self.effect}" if self.effect else ""
        return f"From {_shown(self.name, self.old)} to {_shown(self.name, self.new)}.{effect}"

    @property
    def effect(self) -> str | None:
        """On the series as a whole. What it does to the input's own tickets is counted apart."""
        if self.name == "period":
            return f"Every past {self.old} is regrouped by {self.new}."
        if self.name == "language":
            return "The topics are named again, and every past period is worded in that language."
        if self.name == "timezone":
            return "Tickets that aren't in this input keep their days."
        if self.name == "redact" and not self.new:
            return "Emails, phone, card and resident numbers go to the model from now on."
        if self.name in ("by", "fields") and self._leaves_out:
            return "Every past period loses the breakdowns that are left out."
        if self.name == "metadata_columns" and self._leaves_out:
            return "The columns that are left out may go to the model, and can't serve an erasure."
        if self.name in SHAPE_TEXT | {"prompt", "fields"}:
            return "Tickets that aren't in this input keep their summaries and topics."
        return None

    @property
    def _leaves_out(self) -> bool:
        old, new = ({header_key(getattr(it, "name", it)) for it in one} for one in self[1:])
        return not old <= new


class Making(BaseModel):
    """A series' settings, and whose they are."""

    settings: SeriesSettings = SeriesSettings()
    owner: str | None = None
    """The API token that began the series."""
    unknown: frozenset[str] = frozenset()
    """Settings that are only a guess, since the series is older than its record of them."""
    seen_date_order: DateOrder | None = None
    """As an earlier input's dates showed it. It settles those of an input that don't."""

    @classmethod
    def guessed(cls, options: ReportOptions) -> Self:
        """For a series that has only its latest report job's options to go by."""
        known = {"timezone": options.timezone, "by": options.by, "ticket_url": options.ticket_url}
        language = None if options.language == "English" else options.language
        triage = read_fields("triage")
        fields = triage if options.fields.keys() == {field.name for field in triage} else ()
        settings = SeriesSettings.model_validate(
            known | {"period": options.unit, "language": language, "fields": fields, "redact": True}
        )
        unknown = SeriesSettings.model_fields.keys() - known - {"period", "model", "read"}
        return cls(settings=settings, unknown=frozenset(unknown - {"language" * bool(language)}))

    def given(self, options: Mapping[str, Any]) -> tuple[Self, list[Change]]:
        """With these options in place of its own, and those of them that differ."""
        values, changes = dict(self.settings), []
        for name, old in self.settings:
            new = _cleaned(name, options[name]) if name in options else old
            if _comparable(name, new) != _comparable(name, old):
                changes.append(Change(name, old, new))
            elif name not in self.unknown:
                continue
            values[name] = new
        update = {"settings": SeriesSettings(**values), "unknown": self.unknown - set(options)}
        return self.model_copy(update=update), changes


def _cleaned(name: str, value: Any) -> Any:
    """A blank clears a setting."""
    if isinstance(value, str):
        value = value if value.strip() else None
        return language_name(value) if value and name == "language" else value
    if isinstance(value, tuple) and name != "fields":
        return tuple(dict.fromkeys(one for one in value if one.strip()))
    return value


def _comparable(name: str, value: Any) -> Any:
    if isinstance(value, tuple) and name != "fields":
        return {str(_comparable(name, one)) for one in value}
    if isinstance(value, str):
        return header_key(value) or value if name in _COLUMNS else value.split()
    return value


def _shown(name: str, value: Any) -> str:
    spelled = "lang" if name == "language" else SeriesSettings.model_fields[name].alias or name
    flag = "--" + spelled.replace("_", "-")
    if type(value) is int:
        return f"{flag} {value}"
    if not value:
        return f"no {flag}"
    if value is True:
        return flag
    if name == "fields":
        return f"{flag} ({', '.join(as_argument(field.name) for field in value)})"
    values = [value] if isinstance(value, str) else value
    return " ".join(f"{flag} {as_argument(one)}" for one in values)
