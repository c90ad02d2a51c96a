"""Read dates and times as people save them. Every word must be known, and nothing is guessed.

The words come from CLDR, through Babel. Babel itself parses only numbers, and lenient parsers
swap a day and a month that don't fit, so the words and numbers are put together here.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo, available_timezones

from jobmill.errors import InputError
from jobmill.files.notices import quoted
from jobmill.files.record import Typed

DateOrder = Literal["day-first", "month-first", "year-first"]
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
NUMBER = re.compile(r"\d{1,13}[.,]\d+|\d+", re.ASCII)
NO_DAY = date(1904, 1, 1)
"""The date of a time of day that stands alone."""

_RECENT_YEARS = 6
_LONGEST_STAMP = 100
_MOST_PARTS = 12
_EVERY_LANGUAGE = "*"
_EXPORT_AGAIN = "Export the dates as 2026-03-02 09:05"

_UTC_SECOND = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", re.ASCII)
_ISO = re.compile(r"(?:19|20)\d\d(?:-\d\d-\d\d(?:[T ]\d\d:|$)|\d{4}T)")
_HOUR = r"(?<![\d+])(?<!GMT-)(?<!UTC-)([01]?\d|2[0-4])"
_CLOCKS = (
    re.compile(rf"(){_HOUR}:(\d\d?)(?::(\d\d?)(?:[.,](\d{{1,9}})|:\d{{3}})?)?(?!:?\d)"),
    re.compile(
        rf"()(?<!\d\.){_HOUR} ?(?:[시時时点點]|h(?![a-z])|(?=[AaPp]\.?[Mm]\b|Uhr))"
        r"(?: ?(\d\d?)(?![\d/.-]\d) ?(?:[분分]|min)?(?: ?(\d\d?) ?[초秒s])?)?()"
    ),
    # 9.05 is a time only after a date, as 16.03.26 is none.
    re.compile(rf"^(\D*\d+\D+\d.*?[ ,T]){_HOUR}\.(\d\d)(?:\.(\d\d)(?:[.,](\d{{1,9}}))?)?(?!\.?\d)"),
)
_ZONE = re.compile(
    r"(?:(?:^|(?<=\s)|GMT|UTC)(?P<sign>[+−-])(?P<hours>[01]?\d)(?:[:.]?(?P<minutes>[034][05]))?"
    r"(?![/.-]?\d)(?: ?[(\[][^\d()\[\]]+[)\]]| [A-Z]{3,4}$)?"  # The zone's name may follow.
    r"|(?P<place>[A-Z][a-z]{3,}/[A-Z][A-Za-z_/]+)"
    r"|(?<![A-Za-z])(?P<code>Z|UTC|MSK|WIB|WITA|MES?Z|(?!SAT|O[CKTU]T|SEP?T|MA?RT)[A-Z]{1,4}T)"
    r"(?![A-Za-z]|[ /.-]*\d\d?\b))"
)
_CELL_DATE = re.compile(
    r"(?:\d{4}[-/]\d\d?[-/]\d\d?|\d{4}\.\d\d\.\d\d|\d{4}\. \d\d?\. \d\d?\.?|\d{4}년 \d\d?월 \d\d?일"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/ ][A-Z][a-z]{2}[-/ ]\d\d(?:\d\d)?)"
    r"(?P<clock>(?:T|,? )(?:오[전후] )?\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|UTC|[+-]\d\d:?\d\d))?)?",
    re.ASCII,
)
_ERAS = {"令和": 2018, "平成": 1988, "民國": 1911, "民国": 1911}
_MARKED_YEAR = re.compile(rf"({'|'.join(_ERAS)})? ?(?<!\d)(\d{{1,3}}) ?[년年]")
_BUDDHIST_YEARS = range(2443, 2743)
_SEPARATORS = re.compile(r"[\s.,/:;()\[\]_'’|@،、\u200e\u200f\u061c-]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_DIGITS = re.compile(r"\d+")
SAYS_SOMETHING = re.compile(r"[^\D0]")
_FIRST_UNSPACED_LETTER = "\u0590"
"""From Hebrew on, scripts may join a word to the next."""
_FIRST_HAN = "\u4e00"
"""Chinese and Korean put such words as "evening" before a clock, in place of PM."""
_JOINERS = (
    "t, at, of, st, nd, rd, th, er, o, um, uhr, uur, om, a, as, las, alle, ore, del, kl, klo, h, "
    "hs, hrs, godz, pukul, lúc, ngày, năm, в, о, года, року, เวลา, น, พ.ศ., 년, 年, 号"
)
"""Words that say nothing, and that CLDR's patterns in Babel lack."""
_OLD_HALVES = {"vorm": "am", "nachm": "pm", "낮": "pm"}
_HALVES = {"am": "am", "mo": "am", "pm": "pm", "af": "pm", "ev": "pm", "no": "pm", "ni": "night"}
"""By how CLDR's name for a period starts: morning1, afternoon2, evening1, noon, night1."""

_Meaning = int | str
"""A month's number, a half of the day, or "" for a word that adds nothing, such as a weekday."""
_Words = dict[str, dict[_Meaning, frozenset[str]]]
"""Each word's meanings, and the languages in which it has them."""


class _Reading(NamedTuple):
    """One way to read a stamp's date, and the orders and languages under which it is right."""

    day: date
    orders: frozenset[str]
    languages: frozenset[str]
    half: str
    has_month_name: bool


class Times:
    """Reads a column under one order and in one language. Show it every stamp, then ask for each.

    A time with an offset is moved to `zone`. With a zone, an unclear abbreviation is an error.
    """

    def __init__(
        self,
        order: DateOrder | None = None,
        zone: ZoneInfo | None = None,
        language: str | None = None,
    ) -> None:
        self._given, self._zone = order, zone
        self._orders = set(ORDERS[:2])
        self._languages = frozenset([language.lower()[:3].strip("-_") if language else "*"])
        self._evidence = ""
        self._years: tuple[set[int | None], set[int | None]] = set(), set()
        """Those that the stamps give if the year is last, and if it is first. None is a misfit."""
        self._names_months = False
        self._chosen: dict[tuple[str, str], tuple[date, str] | None] = {}

    @property
    def orders(self) -> set[str]:
        """Those that the stamps so far leave open."""
        if self._given:
            return {self._given}
        this_year = date.today().year
        recent = set(range(this_year - _RECENT_YEARS, this_year + 1))
        # Of 26.03.16's outer numbers, the year is the one that always fits, is recent, and
        # changes less from ticket to ticket. Where these disagree, it stays open.
        last, first = (
            (None not in years, set() < years <= recent, -len(years - {None}) or -100)
            for years in self._years
        )
        is_last, is_first = any(map(int.__gt__, last, first)), any(map(int.__gt__, first, last))
        if is_first and not is_last:
            return {"year-first"}
        is_open = is_first or not (is_last or self._names_months)
        return {*self._orders, *(["year-first"] if is_open else [])}

    def study(self, stamp: str) -> None:
        if _ISO.match(stamp) or NUMBER.fullmatch(stamp) or not SAYS_SOMETHING.search(stamp):
            return
        if (words := _parted(stamp)[0]) in self._chosen:
            return
        self._chosen[words] = None
        readings = _readings(*words)
        spoken = frozenset().union(*(reading.languages for reading in readings))
        self._languages = _shared(self._languages, spoken) or self._languages
        if any(len(reading.orders) < len(ORDERS) for reading in readings):
            self._names_months |= readings[0].has_month_name
            for years, is_first in zip(self._years, (False, True), strict=True):
                fitting = {r.day.year for r in readings if ("year-first" in r.orders) == is_first}
                years.update(fitting or [None])
            fits = self._orders & {order for reading in readings for order in reading.orders}
            if fits and fits != self._orders:
                self._orders, self._evidence = fits, stamp

    def read(self, stamp: str) -> datetime:
        """Naive, unless the stamp names its zone. The ValueError says what the user can do."""
        if _ISO.match(stamp):
            with suppress(ValueError):
                return self._moved(datetime.fromisoformat(stamp))
        words, clock = _parted(stamp)
        if not (chosen := self._chosen.get(words)):
            chosen = self._chosen[words] = self._choose(stamp, _readings(*words))
        day, half = chosen
        hour, minute, second, fraction = clock or ("0", "", "", "")
        hours = int(hour) % 24
        if half and clock and hours <= 12:
            hours = hours % 12 + 12 * (half == "pm" or (half == "night" and 6 <= hours < 12))
        if int(minute or 0) > 59 or int(second or 0) > 59 or (day == NO_DAY and not clock):
            raise _no_date(stamp)
        micro = int(fraction.ljust(6, "0")[:6]) if fraction else 0
        at = time(hours, int(minute or 0), int(second or 0), micro)
        return self._moved(datetime.combine(day, at, _zone_in(words[1], self._zone)))

    def _moved(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone) if self._zone and moment.tzinfo else moment

    def _choose(self, stamp: str, readings: Sequence[_Reading]) -> tuple[date, str]:
        spoken = [each for each in readings if _shared(each.languages, self._languages)]
        orders = self.orders
        if not (fitting := [each for each in spoken if each.orders & orders]):
            if not spoken:
                raise _no_date(stamp)
            other = quoted([self._evidence]) if self._evidence else "the other dates"
            raise ValueError(
                f"{quoted([stamp])} doesn't fit --date-order {self._given}. {_EXPORT_AGAIN}."
                if self._given
                else f"{quoted([stamp])} and {other} have day and month in different orders. "
                f"{_EXPORT_AGAIN}."
            )
        one = fitting[0]
        if differing := next((each for each in fitting if each.day != one.day), None):
            fix = (
                " or ".join(f"--date-order {order}" for order in ORDERS if order in orders)
                if differing.orders != one.orders
                else " or ".join(f"--date-language {min(r.languages)}" for r in (one, differing))
            )
            year = " %Y" * (one.day.year != differing.day.year)
            both = " or ".join(f"{r.day.day} {r.day:%B{year}}" for r in (one, differing))
            raise ValueError(
                f"The dates are ambiguous: {quoted([stamp])} may be {both}, and no other date "
                f"tells which. Pass {fix}."
            )
        return one.day, one.half


def today(timezone: str | None) -> date:
    """Without a zone, by this machine's clock."""
    return datetime.now(zone_named(timezone) if timezone else None).date()


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ValueError, LookupError, OSError, TypeError):
        raise InputError(
            f"There is no time zone {name!r:.80}. Give one such as Asia/Seoul or UTC."
        ) from None


def read_time(stamp: str, day_first: bool) -> datetime:
    """Raises ValueError, as for 30/03 read month first."""
    return Times("day-first" if day_first else "month-first").read(stamp)


def as_date(text: str, day_first: bool) -> Typed | None:
    if not (match := _CELL_DATE.fullmatch(text)):
        return None
    try:
        moment = read_time(text, day_first)
    except (ValueError, OverflowError):
        return None
    if not match["clock"]:
        return Typed(text, moment.date())
    return Typed(text, moment)


def time_order(stamps: Sequence[str], column: Times | None = None) -> list[int] | None:
    """Indexes from the oldest on. None if the order can't be told.

    Ties stay as they came, unless all of the stamps run from the newest back. `column` has
    studied these stamps among others, any of which may tell day from month.
    """
    as_given = list(range(len(stamps)))
    if len(set(stamps)) < 2:
        return as_given
    if all(map(_UTC_SECOND.fullmatch, stamps)) and sorted(stamps) == list(stamps):
        return as_given  # As an API gives a thread.
    stamps, times = [stamp.strip() for stamp in stamps], column or Times()
    for stamp in stamps:
        times.study(stamp)
    orders, open_orders = [], times.orders
    for order in (order for order in ORDERS if order in open_orders):
        times = Times(order)
        try:
            seconds = [_seconds(stamp, times) for stamp in stamps]
        except (ValueError, ArithmeticError):
            continue
        is_newest_first = seconds[0] > seconds[-1] and seconds == sorted(seconds, reverse=True)
        ties = as_given[::-1] if is_newest_first else as_given
        orders.append(sorted(ties, key=seconds.__getitem__))
        if orders[-1] == as_given:
            return as_given
    return orders[0] if orders and orders.count(orders[0]) == len(orders) else None


def _seconds(stamp: str, times: Times) -> float:
    if NUMBER.fullmatch(stamp):
        return float(stamp.replace(",", "."))
    moment = times.read(stamp)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _no_date(stamp: str) -> ValueError:
    return ValueError(f"{quoted([stamp])} can't be read as a date. {_EXPORT_AGAIN}.")


def _parted(stamp: str) -> tuple[tuple[str, str], tuple[str, ...] | None]:
    """What stands before and after the clock, which a day's tickets share, and its numbers."""
    stamp = unicodedata.normalize("NFKC", stamp[: _LONGEST_STAMP + 1])
    if not stamp.isascii():
        stamp = _DIGITS.sub(lambda digits: f"{int(digits[0]):0{len(digits[0])}}", stamp)
    for pattern in _CLOCKS:
        if clock := pattern.search(stamp):
            return (stamp[: clock.end(1)], stamp[clock.end() :]), clock.groups("")[1:]
    return (stamp, ""), None


@lru_cache(maxsize=8192)
def _readings(before: str, after: str) -> tuple[_Reading, ...]:
    if len(before + after) > _LONGEST_STAMP:
        return ()
    text = _MARKED_YEAR.sub(_whole_year, f"{before} {_ZONE.sub(' ', after, count=1)}")
    text = _plain(re.sub(r"^(\d{4})(\d\d)(\d\d)\b", r"\1 \2 \3", text))
    # English alone needs no more than its own words, which are much quicker to load.
    for all_languages in (False, True):
        ways = _parts(text, _words(all_languages), frozenset([_EVERY_LANGUAGE]), _MOST_PARTS)
        # The longest words are the ones meant: 3월 is March, though 월 alone is Monday.
        if found := [((-len(way[0]), bool(r.half)), r) for way in ways for r in _assembled(*way)]:
            best = max(rank for rank, _ in found)
            return tuple(reading for rank, reading in found if rank == best)
    return ()


def _whole_year(year: re.Match[str]) -> str:
    number = int(year[2])
    return f" {_ERAS[year[1]] + number if year[1] else _year(year[2]) or number} "


def _parts(
    text: str, words: _Words, languages: frozenset[str], most: int
) -> Iterator[tuple[list[_Meaning], frozenset[str]]]:
    """Each way to read all of the text as numbers and as words of one language."""
    if not (text := text.lstrip()):
        yield [], languages
        return
    steps: list[tuple[int, _Meaning, frozenset[str]]] = []
    if digits := _DIGITS.match(text):
        steps.append((digits.end(), digits[0], languages))
    for end in range(1, len(text) + 1):
        # In 2026.03.02월, the last number is the day and 월 its weekday.
        meanings = None if digits and end == len(text) else words.get(text[:end])
        if meanings and _is_boundary(text[end - 1], text[end : end + 1]):
            steps += ((end, each, _shared(languages, own)) for each, own in meanings.items())
    for end, part, spoken in steps if most else ():
        for rest, final in _parts(text[end:], words, spoken, most - 1) if spoken else ():
            yield [part, *rest], final


def _is_boundary(last: str, following: str) -> bool:
    if last.isdigit() or following.isdigit():
        return last.isdigit() != following.isdigit()
    return following in ("", " ") or max(last, following) >= _FIRST_UNSPACED_LETTER


def _assembled(parts: list[_Meaning], languages: frozenset[str]) -> Iterator[_Reading]:
    halves = [part for part in parts if part in ("am", "pm", "night")]
    fields = [part for part in parts if part and part not in halves]
    half = str(halves[0]) if halves else ""
    names = [place for place, part in enumerate(fields) if isinstance(part, int)]
    if not fields:
        yield _Reading(NO_DAY, frozenset(ORDERS), languages, half, False)
    if len(fields) != 3 or len(names) > 1 or len(halves) > 1 or len(str(fields[2])) == 3:
        return
    # Each with the places of its year, month and day.
    forms: list[tuple[Sequence[str], int, int, int]]
    if len(str(fields[0])) > 2:
        forms = [(ORDERS, 0, 2, 1) if names == [2] else (ORDERS, 0, 1, 2)]
    elif not names:
        forms = [(ORDERS[:1], 2, 1, 0), (ORDERS[1:2], 2, 0, 1), (ORDERS[2:], 0, 1, 2)]
    elif names == [1] and len(str(fields[2])) < 4:
        forms = [(ORDERS[:2], 2, 1, 0), (ORDERS[2:], 0, 1, 2)]
    else:
        forms = [(ORDERS, 2, names[0], 1 - names[0])] if names != [2] else []

    for orders, *places in forms:
        year, month, day = (str(fields[place]) for place in places)
        if names in ([], places[1:2]) and len(month) <= 2 >= len(day):
            with suppress(ValueError):
                found = date(_year(year), int(month), int(day))
                yield _Reading(found, frozenset(orders), languages, half, bool(names))


def _year(digits: str) -> int:
    """0 if it is none."""
    year = int(digits)
    if len(digits) == 2:
        return year + (2000 if 2000 + year <= date.today().year + 20 else 1900)
    if len(digits) == 4:
        return year - 543 if year in _BUDDHIST_YEARS else year
    return year + _ERAS["民國"] if 100 <= year < 150 else 0


def _shared(ours: frozenset[str], theirs: frozenset[str]) -> frozenset[str]:
    if _EVERY_LANGUAGE in ours or _EVERY_LANGUAGE in theirs:
        return theirs if _EVERY_LANGUAGE in ours else ours
    return ours & theirs


def _plain(text: str) -> str:
    """Without case, accents or punctuation, in which programs and their versions differ."""
    letters = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold().replace("ı", "i")))
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFC", letters)).strip()


@cache
def _words(all_languages: bool) -> _Words:
    """Of each language that is official somewhere. English is known beside any of them."""
    from babel import core, localedata

    official = {
        language.partition("_")[0]
        for spoken in core.get_global("territory_languages").values()
        for language, facts in spoken.items()
        if all_languages and facts["official_status"]
    } - {"st"}  # Southern Sotho's Jan is June.
    found: dict[str, dict[_Meaning, set[str]]] = defaultdict(lambda: defaultdict(set))
    shortened = []
    localedata.clear_caches()
    for locale in ["en", "en_001", "en_CA", *(localedata.locale_identifiers() if official else ())]:
        language = locale.partition("_")[0]
        if language in official or language == "en":
            language = _EVERY_LANGUAGE if language == "en" else language
            for name, meaning in _names(localedata.load(locale, merge_inherited=False)):
                word = _plain(name)
                padded = re.sub(r"(?<!\d)(\d)(?!\d)", r"0\1", word)
                for spelling in {word, padded, word.replace(" ", ""), padded.replace(" ", "")}:
                    found[spelling][meaning].add(language)
                if isinstance(meaning, int) and word.isalpha():
                    shortened += [(word[:length], meaning, language) for length in (3, 4)]
            localedata.clear_caches()  # Other users of Babel expect what a locale inherits.
    # Java and older programs cut a month's name where CLDR doesn't: сен for сент.
    months = {word: {m for m in found[word] if isinstance(m, int)} for word, _, _ in shortened}
    for word, month, language in [*shortened, ("mrz", 3, "de")]:
        if months.get(word, set()) <= {month} or month in months[word]:
            found[word][month].add(language)
    for word, meaning in dict.fromkeys(_JOINERS.split(","), "").items() | _OLD_HALVES.items():
        found[_plain(word)][meaning].add(_EVERY_LANGUAGE)
    return {
        word: {meaning: frozenset(languages) for meaning, languages in meanings.items()}
        for word, meanings in found.items()
        if word and not word.isdecimal()
    }


def _names(locale: dict[str, Any]) -> Iterator[tuple[str, _Meaning]]:
    for kind in ("months", "days", "day_periods"):
        for widths in locale.get(kind, {}).values():
            for width in ("abbreviated", "wide", "short"):
                for key, name in widths.get(width, {}).items():
                    if kind != "day_periods":
                        yield name, key if kind == "months" else ""
                    elif key in ("am", "pm") or (key[:2] in _HALVES and name >= _FIRST_HAN):
                        yield name, _HALVES[key[:2]]
    for kind in ("date_formats", "time_formats", "datetime_formats"):
        for pattern in locale.get(kind, {}).values():
            for quoted_text, bare in re.findall(r"'([^']*)'|([^\sA-Za-z{}\d']+)", str(pattern)):
                yield from ((word, "") for word in _plain(quoted_text or bare).split())
    yield locale.get("eras", {}).get("abbreviated", {}).get(1, ""), ""


@lru_cache(maxsize=1024)
def _zone_in(text: str, home: ZoneInfo | None) -> tzinfo | None:
    if not (zone := _ZONE.search(text)):
        return None
    if zone["sign"]:
        offset = timedelta(hours=int(zone["hours"]), minutes=int(zone["minutes"] or 0))
        return timezone(offset if zone["sign"] == "+" else -offset)
    if zone["place"]:
        if zone["place"] not in available_timezones():
            raise ValueError(f"There is no time zone {quoted([zone['place']])}. {_EXPORT_AGAIN}.")
        return ZoneInfo(zone["place"])
    code = {"Z": "UTC", "MEZ": "CET", "MESZ": "CEST"}.get(zone["code"], zone["code"])
    offsets = _abbreviations(home.key if home else "UTC").get(code) or _abbreviations().get(code)
    if offsets and len(offsets) == 1:
        return timezone(min(offsets))
    if home:
        raise ValueError(
            f"The time zone {code} {'has several meanings' if offsets else 'is unknown'}, so its "
            f"times can't be moved to {home.key}. Leave out --timezone to take the days as "
            f"written. Or: {_EXPORT_AGAIN}+09:00."
        )
    return None


@cache
def _abbreviations(place: str | None = None) -> dict[str, set[timedelta]]:
    """What each stands for this year, in one place or in all."""
    offsets: dict[str, set[timedelta]] = defaultdict(set)
    # PST and CDT are North America's in mail's standard, and in exports.
    others = {"Asia/Manila", "America/Havana", "Cuba"}
    for name in [place] if place else available_timezones() - others:
        for month in (1, 7):
            moment = datetime(date.today().year, month, 1, tzinfo=ZoneInfo(name))
            offsets[moment.tzname() or ""].add(moment.utcoffset() or timedelta())
    return offsets
