"""Mask emails, phone numbers, card numbers and Korean resident numbers.

Every pattern but one has a bounded length, and that one never backtracks, so time is linear.
"""

import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

Span = tuple[int, int, str]

_LATIN = "A-Za-z0-9À-ɏ"
_FILE_TYPE = r"(?i:png|jpe?g|gif|svg|webp|avif|heic|ico|bmp|tiff?|pdf|js|css|json|mp4|service)\b"
_DOMAIN = re.compile(
    rf"@(?:(?:[{_LATIN}-]{{1,63}}\.){{1,8}}(?!{_FILE_TYPE})[A-Za-z]{{2,24}}"
    r"|[\w-]{1,63}\.(?:한국|kr|com|net))"
)
# Matched backwards from the @. Korean sets no space before an address, so Hangul ends a Latin name.
_REVERSED_NAME = re.compile(rf"[{_LATIN}_.%+=-]+(?:'[{_LATIN}_.-]+)?|[\w.+-]+")
_LONGEST_NAME = 128
_QUERY_KEY = re.compile(r"(?<=[?&])[\w.-]+=")

_NUMBER_RUN = re.compile(r"[+(\d](?:[ .()/+-]{0,3}[\d*]){6,}", re.ASCII)
# Korean particles follow a number directly, so only Latin letters and digits extend one.
_START = r"(?:(?<![\dA-Za-z_])(?<!\d[.-])|(?<=\bHP)|(?<=\bT[Ee][Ll]))"
_END = r"(?![\dA-Za-z_]|[.-]\d)"
_GAP = r"(?: ?- ?|[ .])"

_RESIDENT = re.compile(
    rf"{_START}\d\d(?P<month>\d\d)(?P<day>\d\d)(?: ?- ?| ?)(?P<century>\d)(?:\d{{6}}|\*{{6}}){_END}"
)
_CARD = re.compile(
    rf"{_START}(?:\d{{13,19}}|\d{{4}}(?P<gap>{_GAP}|  )(?:\d{{6}}(?P=gap)\d{{4,5}}"
    rf"|\d{{4}}(?:{_GAP}|  )\d{{4}}(?:{_GAP}|  )\d{{1,4}}"
    rf"(?P<tail>(?P=gap)\d{{3}}(?![\d/]))?)){_END}"
)
_CARD_NETWORKS = re.compile(
    r"4\d{12}|3[0689]\d{12}|3[47]\d{13}|(?:[3-69]\d|2[2-7])\d{14}|(?:4\d|6\d|35)\d{17}"
)
_KOREAN_AREA = r"(?:1[016789]|2|[3-6][1-5]|70|80|50\d?)"
_INTERNATIONAL = re.compile(
    r"(?<!\d)(?:\(\+[1-9]\d{0,2}\)|\+ ?[1-9]\d{0,2})(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,11}(?!\d)"
)
# These two take numbers as people mistype them, which no numbering plan lists.
_KOREAN_PHONE = re.compile(
    rf"(?<!\d)(?<!\d-)(?<!\d\d\.)(?:\(0{_KOREAN_AREA}\) ?|(?:0|(?:00)?82{_GAP}0?){_KOREAN_AREA}"
    rf"(?:\) ?|/|{_GAP}))\d{{3,4}}(?:/|{_GAP})?\d{{4}}(?!\d|[.-]\d)"
)
_NATIONAL_PHONE = re.compile(
    rf"{_START}(?:(?:0|82)(?:1[016789]|70)\d{{3,4}}{_GAP}?\d{{4}}"  # a Korean mobile, run together
    rf"|(?:(?:00)?1{_GAP}?)?"  # US and Canada
    rf"(?:\(\d{{3}}\){_GAP}?\d{{3}}{_GAP}?|\d{{3}}{_GAP}\d{{3}}{_GAP})\d{{4}}"
    r"|(?:1-)?[2-9]\d\d(?:[ .-][2-9]\d\d|[2-9]\d\d-)\d{4}"  # the same, with one gap
    r"|(?:\(0[1-9]\d{0,3}\) ?|0[1-9]\d{0,3}[ /-])\d{3,4}[ -]?\d{3,4}"  # most others
    rf")(?:x\d{{1,5}})?{_END}"
)
_DATE = r"(?:(?:19|20)\d\d\W\d\d\W\d\d|\d\d\.\d\d\.20\d\d(?!\.\d))\b"
_ANY_PHONE = re.compile(
    rf"{_START}(?!{_DATE})(?:(?:\d ?)?\(\d[\d -]{{0,5}}\) ?\d|\d(?:[ .-]?\d){{2}})"
    rf"(?:[ .-]?\d){{4,12}}{_END}"
)
_CURRENCY = re.compile(
    r" ?(?:원(?:[에을이은의짜]|(?![가-힣]))|달러|포인트|KRW|USD|EUR|VND|IDR|[€₫₽円元]|zł|руб)"
)
_REGIONS = (
    "AE AR AT AU BD BE BR CH CL CN CO CZ DE DK EG ES FI FR GB GR HK HU ID IE IL IN IT JP KE KR MA "
    "MX MY NG NL NO NZ PE PH PK PL PT RO RU SA SE SG TH TR TW UA US VN ZA"
)
"""Whose numbers are known without a country code. With every island's, any number would be one."""
_NO_PHONE = re.compile(
    r"20[1-3]\d[01]\d[0-3]\d|\d\d[.-]\d\d[.-](?:20)?\d\d(?![\d.-])|1\d{9}$|\d+\.\d+$|\d{5}-\d{4}\b"
)
"""A day with a serial number or a clock, a Unix time, a decimal, or a ZIP code."""
_FEWEST_INTERNATIONAL_DIGITS = 8

_SHORTEST_CARD = 13
"""A resident number is as long."""
_TO_LAST_DIGIT = re.compile(r"\A.*\d(?!\w{0,6}karte)", re.DOTALL | re.IGNORECASE)
_MOST_GAPS = 7
_CONTEXT = 40
_NAMING = (
    r"[^\w.,;!?\n]|(?<=:)\n|_|numbers?|num|no\.?|is|was|id|번호[를로]?|은|는|이|가"
    r"|[是为はé]|es|est|ist|número|nº"
)
_AFTER_ORDER_WORD = re.compile(
    r"(?:(?i:\b(?:orders?|invoice|tracking|reference|ref\.?|ticket|case|serial|sku|imei|po|rma"
    r"|receipt|transaction|confirmation|booking|shipment|pedido|fatura|factura|commande"
    r"|facture|bestell(?:ung|nummer)|rechnung(?:snummer)?|isbn|ordine|заказ[ау]?)|주문|송장|등기"
    r"|(?:订单|訂單|运单|快递单)(?:号|號|编号)?|注文(?:番号)?"
    r"|(?:접수|예약|승인|거래|상품) ?번호)"
    rf"(?i:{_NAMING}){{0,8}}|#|[A-Z]-)\Z"
)


def _after(words: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?:{words})(?:{_NAMING}|\.|me|us|back|at|on|을|를){{0,8}}\Z", re.IGNORECASE
    )


_AFTER_PHONE_WORD = _after(
    r"\b(?:phone|telephone|tel|mobile|cell|fax|call|ring|dial|reach|contact me|text me|sms"
    r"|whatsapp|telefon|téléphone|teléfono|my number|contact number)"
    r"|전화|연락처|휴대폰|핸드폰|팩스|(?:手机|手機|电话|電話|携帯)(?:号码?|號碼?|番号)?|连络|連絡先|เบอร์(?:โทร)?"
    r"|\b(?:celular|telefone|telemóvel|móvil|cellulare|telefono|portable|handy|mobil|tlf|gsm|telepon"
    r"|(?:telefon|handy|ruf|telefoon)nummer|(?:numer )?telefonu|телефона?|тел|điện thoại|sđt"
    r"|(?:mi|meu|mon|mio) n[uú]m[eé]ro|meine nummer)"
)
_AFTER_CARD_WORD = _after(r"\b(?:card|visa|mastercard|amex|cc)|카드")
_NEAR_CARD_WORD = re.compile(
    r"(?i)(?:\b(?:cards?|visa|mastercard|amex|\w{0,6}karte|carte|tarjeta|cartão)\b|카드|カード)"
    r"[^\d.!?]{0,28}\Z"
)
_BEFORE_CARD_WORD = re.compile(r"(?i)\)? (?:is|was) (?:my|the|our) (?:\w{1,12} )?card\b| ?카드")
_AFTER_RESIDENT_WORD = _after(r"주민|(?:주민|외국인) ?등록|\brrn|\bresident(?: registration)?")


def redact(text: str) -> str:
    """Replace each with [email], [phone], [card] or [resident-number]. Order numbers stay."""
    simple = half_width(text)
    spans = list(_spans(simple))
    # The text as it stands is searched too, in case what looks like an escape or a wrap is none.
    spans += _hidden_spans(simple) if may_hide_something(simple) else ()
    pieces: list[str] = []
    done = 0
    for start, end, mask in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += text[done:start], mask
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _spans(text: str) -> Iterator[Span]:
    yield from _emails(text)
    for run in _NUMBER_RUN.finditer(text):
        if len(run[0]) >= _SHORTEST_CARD:
            yield from _long_numbers(text, run)
        yield from _phones(text, run)


def _hidden_spans(text: str) -> Iterator[Span]:
    decoded = unescaped(text)
    joined = unwrapped(decoded.text)
    for start, end, mask in _spans(decoded.text) if decoded.text != text else ():
        yield *decoded.span_before(start, end), mask
    for start, end, mask in _spans(joined.text) if joined.text != decoded.text else ():
        yield *decoded.span_before(*joined.span_before(start, end)), mask


def _emails(text: str) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        if name := _REVERSED_NAME.match(text[max(0, at - _LONGEST_NAME) : at][::-1]):
            start = at - len(name[0].rstrip("."))
            key = _QUERY_KEY.match(text, start, at - 1)
            yield key.end() if key else start, domain.end(), "[email]"


def _long_numbers(text: str, run: re.Match[str]) -> Iterator[Span]:
    for match in _matches(_RESIDENT, run):
        if _follows(_AFTER_RESIDENT_WORD, match) or (
            _is_resident_number(match) and not _follows(_AFTER_ORDER_WORD, match)
        ):
            yield *match.span(), "[resident-number]"
    for match in _matches(_CARD, run):
        # Three more digits are a longer card number, or its security code.
        stops = (match.end(), match.start("tail")) if match["tail"] else (match.end(),)
        is_likely = (
            any(_is_card(text[match.start() : stop]) for stop in stops)
            or _follows(_NEAR_CARD_WORD, match)
            or _BEFORE_CARD_WORD.match(text, match.end())
        )
        if _follows(_AFTER_CARD_WORD, match) or (
            is_likely and not _follows(_AFTER_ORDER_WORD, match)
        ):
            yield *match.span(), "[card]"


def _phones(text: str, run: re.Match[str]) -> Iterator[Span]:
    for match in _matches(_INTERNATIONAL, run) if "+" in run[0] else ():
        digits = sum(map(str.isdecimal, match[0]))
        if digits >= _FEWEST_INTERNATIONAL_DIGITS and not _is_amount(match):
            yield *match.span(), "[phone]"
    masked = set()
    for pattern in (_KOREAN_PHONE, _NATIONAL_PHONE):
        for match in _matches(pattern, run):
            is_sure = match[0].startswith(("010-", "(")) or _follows(_AFTER_PHONE_WORD, match)
            if is_sure or not _follows(_AFTER_ORDER_WORD, match):
                masked.add(match.span())
                yield *match.span(), "[phone]"
    for match in _matches(_ANY_PHONE, run):
        if match.span() in masked:
            continue
        if _follows(_AFTER_PHONE_WORD, match):
            yield from () if _is_amount(match) else [(*match.span(), "[phone]")]
        elif not (_CURRENCY.match(text, match.end()) or _follows(_AFTER_ORDER_WORD, match)):
            written = match[0] if match[0].count(" ") <= _MOST_GAPS else ""
            while written and not _is_national_number(written):
                # A leading 0 shows where it starts, but another number may follow it.
                written = written.rpartition(" ")[0] if written[0] == "0" else ""
            if written:
                yield match.start(), match.start() + len(written), "[phone]"


def _matches(pattern: re.Pattern[str], run: re.Match[str]) -> list[re.Match[str]]:
    start, end = run.span()
    # A little past the run, so that the pattern sees what follows it.
    found = []
    while (match := pattern.search(run.string, start, end + 8)) and match.start() < end:
        found.append(match)
        if (start := match.end()) >= end:
            break
    return found


def _follows(words: re.Pattern[str], match: re.Match[str]) -> bool:
    """No digit stands between a word and its number, so the search starts at the last one."""
    start = match.start()
    return _ends_in(words, _since_last_digit(match.string[max(0, start - _CONTEXT - 1) : start]))


@lru_cache(maxsize=16)  # Each number is held against several sorts of word.
def _since_last_digit(before: str) -> str:
    return _TO_LAST_DIGIT.sub("0", f" {before}"[-_CONTEXT - 1 :], 1)


@lru_cache(maxsize=1024)  # A log puts the same few words before all its numbers.
def _ends_in(words: re.Pattern[str], text: str) -> bool:
    """The first character only shows whether a word starts after it."""
    return words.search(text, 1) is not None


def _is_amount(match: re.Match[str]) -> bool:
    is_plain = match[0].lstrip("+").isdecimal() and match[0][0] != "0"
    return is_plain and _CURRENCY.match(match.string, match.end()) is not None


def _is_national_number(written: str) -> bool:
    """Whether it is valid in some country's numbering plan, and written as it is there."""
    import phonenumbers  # Slow to load, and most tickets have no such number.

    groups = re.findall(r"\d+", written)
    digits, is_grouped = "".join(groups), len(groups) > 1
    if digits.startswith("00"):
        with suppress(phonenumbers.NumberParseException):
            return phonenumbers.is_valid_number(phonenumbers.parse(f"+{digits[2:]}"))
    # An order's number is as likely to be valid, so bare digits must be long, and a mobile's.
    has_trunk_prefix = digits[0] == "0"
    if len(digits) < (9 if has_trunk_prefix else 8 if is_grouped else 10):
        return False
    if _NO_PHONE.match(written):
        return False
    may_be_fixed = (is_grouped or has_trunk_prefix) and len(digits) <= 11
    for country, prefix, mobile, fixed in _numbering_plans():
        if has_trunk_prefix and prefix not in ("", "0"):
            continue
        own = digits.removeprefix(prefix)
        is_mobile = mobile.fullmatch(own)
        if not (is_mobile or (may_be_fixed and fixed.fullmatch(own))):
            continue
        number = phonenumbers.PhoneNumber(country, int(own))
        shown = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
        if is_mobile and is_grouped and len(own) >= 10:
            shown = shown.lstrip("0")  # As in India, where mobiles are given without it.
        usual = re.findall(r"\d+", shown)
        is_plain = has_trunk_prefix and len(groups) <= (5 if is_mobile else 3)
        is_plain |= bool(is_mobile) and list(map(len, groups)) == [3, 3, 3]  # As Spaniards type it.
        if is_plain or (groups == usual if is_grouped else digits == "".join(usual)):
            return True
    return False


@cache
def _numbering_plans() -> list[tuple[int, str, re.Pattern[str], re.Pattern[str]]]:
    """From libphonenumber. To have it parse a number once for each country takes milliseconds."""
    from phonenumbers import PhoneMetadata

    plans: list[Any] = list(map(PhoneMetadata.metadata_for_region, _REGIONS.split()))
    return [
        (
            plan.country_code,
            plan.national_prefix or "",
            re.compile(plan.mobile.national_number_pattern),
            re.compile(plan.fixed_line.national_number_pattern),
        )
        for plan in plans
    ]


def _is_resident_number(match: re.Match[str]) -> bool:
    if not (1 <= int(match["month"]) <= 12 and 1 <= int(match["day"]) <= 31):
        return False
    number = match[0]
    if number.isdecimal() and number[0] == "2":
        # Order numbers often start with this decade's dates, so the check digit must agree.
        total = sum(int(digit) * (2 + index % 8) for index, digit in enumerate(number[:12]))
        return (11 - total % 11) % 10 == int(number[12])
    return 1 <= int(match["century"]) <= 8


def _is_card(number: str) -> bool:
    """A card network's prefix and length, and the Luhn check."""
    digits = [int(char) for char in number if char.isdecimal()]
    doubled = sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    is_issued = _CARD_NETWORKS.fullmatch("".join(map(str, digits))) is not None
    return is_issued and (sum(digits[::-2]) + doubled) % 10 == 0


# Undo what hides a number or an address from a pattern: escapes, line wraps and wide digits.


_HALF_WIDTH = str.maketrans("＠＋（）．－‐‑‒–—−\xa0\u2009\u202f\u3000", "@+().-------    ")
_WIDE = re.compile(rf"[{''.join(map(chr, _HALF_WIDTH))}]|[^\D0-9]")

_INVISIBLE = r"\xad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
_ESCAPE = re.compile(
    r"(?:%(?:25){0,2}|\\u00|\\x)(?P<hex>0[ADad]|2[0-9A-Fa-f]|3[A-Fa-f]|40|5[Ff])"  # URLs and JSON
    r"|=(?P<quoted>40|2[BDE])(?![\d,])|=(?P<soft_break>\r?\n)"  # quoted-printable
    r"|(?P<entity>&(?:#\d{2,5}|#[xX][\da-fA-F]{2,4}|commat|nbsp|plus|period|[lr]par|ndash);)"
    r"|(?P<space>%C2%A0|\\[nrt]|(?<!\w)_{1,3}(?=[\d+(%])|(?<=\d)_{1,3}(?!\w)"  # italics too
    r"|(?<=\d)\+(?=\d{2,4}(?![^\W_])))"  # a form's space
    rf"|\\(?=[-.+()_@])|[{_INVISIBLE}]"
    r"| ?[(\[{](?P<word>(?i:at|dot|골뱅이))[)\]}] ?"
)
_LINE_END = r"[ \t]{0,4}\r?\n[> \t]{0,8}"
# A number wraps at one of its gaps, and so has others. A column of plain numbers has none.
_WRAP = re.compile(
    rf"(?P<after_dash>(?<=\d-)|(?<=\w@)){_LINE_END}(?=\w)|(?<=\d\)){_LINE_END}(?=\d)"
    r"|(?:(?<=\d[ .-]\d\d)|(?<=\d[ .-]\d{3})|(?<=\d[ .-]\d{4})|(?<=\) \d{3}))"
    rf"{_LINE_END}(?=\d\d)"
    rf"|(?<=\d){_LINE_END}(?=\d{{2,6}}[ .-]\d\d)"
)
# Each starts with one set of characters, which the engine finds many times faster.
_MAY_ESCAPE = re.compile(
    rf"[%\\=&_+(\[{{{_INVISIBLE}](?:(?<=[^_+(\[{{])|(?<=\d[_+])"
    r"|(?<=_)[\d+(%]|(?i:at|dot|골뱅이)[)\]}])"
)
_MAY_WRAP = re.compile(r"[\d)@-][ \t]{0,4}\r?\n")


def may_hide_something(text: str) -> bool:
    return bool(_MAY_ESCAPE.search(text) or ("\n" in text and _MAY_WRAP.search(text)))


def half_width(text: str) -> str:
    """Of the same length, so that a place in it is a place in the text."""
    if text.isascii():
        return text
    return _WIDE.sub(lambda m: str(unicodedata.decimal(m[0], m[0])).translate(_HALF_WIDTH), text)


class Respelled:
    """A text with some pieces replaced, which knows where each place was before."""

    def __init__(
        self, text: str, pieces: re.Pattern[str], spell: Callable[[re.Match[str]], str]
    ) -> None:
        self._ends, self._shifts = [0], [0]

        def replace(match: re.Match[str]) -> str:
            spelling = spell(match)
            self._shifts.append(self._shifts[-1] + len(match[0]) - len(spelling))
            self._ends.append(match.end() - self._shifts[-1])
            return spelling

        self.text = pieces.sub(replace, text)

    def span_before(self, start: int, end: int) -> tuple[int, int]:
        return self._place_before(start), self._place_before(end)

    def _place_before(self, place: int) -> int:
        return place + self._shifts[bisect_right(self._ends, place) - 1]


def unescaped(text: str) -> Respelled:
    return Respelled(text, _ESCAPE, _unescape)


def unwrapped(text: str) -> Respelled:
    return Respelled(text, _WRAP, lambda wrap: " " if wrap["after_dash"] is None else "")


def _unescape(escape: re.Match[str]) -> str:
    if code := escape["hex"] or escape["quoted"]:
        return chr(int(code, 16))
    if escape["entity"]:
        return half_width(html.unescape(escape[0]))
    if escape["word"]:
        return "." if escape["word"].lower() == "dot" else "@"
    return " " if escape["space"] else ""
