import json
from datetime import date, datetime
from pathlib import Path

import pytest
from babel.dates import format_date, format_time

from jobmill.errors import InputError
from jobmill.files.date_column import DateColumn, Days

MISREAD = Path(__file__).parent / "misread"
EXPECTED = json.loads((MISREAD / "expected-dates.json").read_text())


def days(*stamps, **options):
    reader = Days(**options)
    for stamp in stamps:
        reader.study(stamp)
    return [reader.day(stamp) for stamp in stamps]


@pytest.mark.parametrize(
    "stamp",
    [
        "2026-03-16", "2026-03-16T23:30:00-08:00", "2026-03-16 09:05:00 UTC", "2026/3/16",
        "16.03.2026 09:05", "3/16/2026 9:05 PM", "16/03/26", "16/Mar/26 9:05 AM", "March 16, 2026",
        "Mon, 16 Mar 2026 09:05:00 +0900", "2026. 3. 16. 오후 9:05:00", "2026년 3월 16일",
        "2026.03.16", "2026-03-16 (월) 09:05", "2026年3月16日", "2026-03-16 09:05 KST",
        "20260316", "46097.38", "1773651900", "1773651900000",
        "16/3월/26 9:05 오전", "26년 3월 16일 (월) 오후 9시", "16. Mrz 2026 um 9.05 Uhr",
        "16/3/2569",
        "16 มี.ค. 2569 09:05 น.", "令和8年3月16日", "2026/3/16 下午9:05",
        "16-MAR-26 09.05.00.000000 AM",
        "16/Mar/2026:09:05:00 +0000", "March 16th, 2026 at 9pm", "16 mars 2026 à 9h05",
        "2569-03-16",
        "mar., 16 de marzo de 2026", "16/Thg3/26", "١٦/٣/٢٠٢٦", "09:05 16-03-2026", "2026.03.16월",
        "Mon Mar 16 09:05:00 KST 2026", "2026-03-16T09:05+09:00[Asia/Seoul]", "16 MART 2026",
        "115/03/16", "16 มี.ค. 69", "ngày 16 tháng 3 năm 2026", "09:05 16 MRT 2026",
    ],
)  # fmt: skip
def test_dates_are_read_as_people_save_them(stamp):
    assert days(stamp) == [date(2026, 3, 16)]


@pytest.mark.parametrize(
    "stamp", ["", "n/a", "March", "0000-00-00", "1970-01-01", "9999-12-31 23:59"]
)
def test_what_is_no_date_is_not_guessed(stamp):
    assert days(stamp) == [None]


def test_a_time_zone_moves_only_the_times_that_have_an_offset():
    stamps = "2026-03-15T16:00:00Z", "1773590400", "2026-03-15 16:00"

    assert [day.day for day in days(*stamps)] == [15, 15, 15]
    assert [day.day for day in days(*stamps, timezone="Asia/Seoul")] == [16, 16, 15]


def test_one_date_settles_the_order_of_day_and_month_or_else_the_user_does():
    assert days("03/04/2026", "13/04/2026")[0] == date(2026, 4, 3)
    assert days("03/04/2026", "04/13/2026")[0] == date(2026, 3, 4)
    assert days("03/04/2026", order="day-first") == [date(2026, 4, 3)]
    with pytest.raises(InputError, match=r"may be 3 April or 4 March.*--date-order"):
        days("03/04/2026", "04/04/2026")
    with pytest.raises(InputError, match="different orders"):
        days("13/04/2026", "04/14/2026")


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["Updated at", "Created at"], "Created at"),
        (["완료일", "접수일시"], "접수일시"),
        (["fields.created", "fields.duedate"], "fields.created"),
        (["when", "Resolved"], "when"),
        (["Date of Purchase"], None),
    ],
)
def test_the_column_is_the_one_that_says_when_a_ticket_was_opened(names, chosen):
    assert DateColumn([dict.fromkeys(names, "2026-03-16")], None, print).name == chosen


def test_a_short_date_has_its_year_where_that_is_recent():
    year = date.today().year
    expected, short = [date(year, 3, 2), date(year, 3, 16)], year % 100

    assert days(f"{short}.03.02", f"{short}.3.16 09:05") == expected
    assert days(f"02.03.{short}", f"16.03.{short}") == expected
    assert days("12-03-16", order="year-first") == [date(2012, 3, 16)]


def test_two_columns_that_may_both_be_it_get_a_message():
    with pytest.raises(InputError, match="--date-column"):
        DateColumn([{"one": "2026-03-16", "other": "2026-03-17"}], None, print)


@pytest.mark.parametrize("name", EXPECTED)
def test_every_ticket_of_a_sample_has_its_day(read, name):
    got = read(MISREAD / name)
    column = DateColumn(got.columns, None, print)
    found = days(*map(column.stamp, got.columns), timezone="Asia/Seoul")
    assert dict(zip(got.ids, map(str, found), strict=True)) == EXPECTED[name]


@pytest.mark.parametrize(
    "locale",
    "en_GB de fr es pt it nl cs ru uk tr ko ja zh zh_Hant th vi id ar he hi fi hu el".split()  # noqa: SIM905
)  # fmt: skip
@pytest.mark.parametrize("form", ["short", "medium", "full"])
def test_a_week_in_each_language_and_form(locale, form):
    year = date.today().year - 1
    for month in range(1, 13):
        moments = [
            datetime(year, month, day, hour, 6) for day, hour in ((9, 0), (12, 12), (14, 21))
        ]
        stamps = [
            f"{format_date(at, form, locale)} {format_time(at, 'short', locale=locale)}"
            for at in moments
        ]
        reader = Days(language="cs" if locale == "cs" else None)
        for stamp in stamps:
            reader.study(stamp)
        assert list(map(reader.moment, stamps)) == moments, stamps


@pytest.mark.parametrize(
    "stamp",
    ["09:05", "4101", "02/Foo/26 9:05", "3월 2일", "31/02/2026", "1404/12/11",
     "2 hours ago", "31/3/1985"],
)  # fmt: skip
def test_a_date_that_cannot_be_read_stops_the_reading(stamp):
    with pytest.raises(InputError, match=f'"{stamp}" .* Export the dates as'):
        days("2026-03-16", stamp)


def test_a_column_named_for_the_opening_is_chosen_though_its_form_is_unknown():
    assert DateColumn([{"created": "2 Foo 2026"}], None, print).name == "created"


def test_a_month_that_two_languages_disagree_on():
    with pytest.raises(InputError, match=r"5 November or 5 October.*--date-language hr"):
        days("5 lis 2026")
    assert days("5 lis 2026", language="pl") == [date(2026, 11, 5)]
    assert days("5 lis 2026", "30 paź 2026")[0] == date(2026, 11, 5)


def test_a_short_date_that_reads_from_either_end():
    this, last = date.today().year % 100, date.today().year % 100 - 1
    with pytest.raises(InputError, match="--date-order year-first"):
        days(f"{this}/11/{last}")
    assert days(f"{last}/Nov/{this}") == [date(2000 + this, 11, last)]


@pytest.mark.parametrize(("code", "day"), [("PST", 10), ("GMT-8", 10), ("KST", 9), ("CEST", 10)])
def test_a_zone_by_its_abbreviation(code, day):
    assert days(f"2026/03/09 7:00 PM {code}", timezone="Asia/Seoul") == [date(2026, 3, day)]


@pytest.mark.parametrize("code", ["CST", "IST", "XYZT"])
def test_an_unclear_abbreviation_matters_only_where_times_are_moved(code):
    assert days(f"2026/03/09 7:00 PM {code}") == [date(2026, 3, 9)]
    with pytest.raises(InputError, match=f"time zone {code} (has several meanings|is unknown)"):
        days(f"2026/03/09 7:00 PM {code}", timezone="Asia/Seoul")
