"""Mask emails, phone numbers, card numbers and Korean resident numbers.

Every pattern has a bounded length or can start only at the start of a run, so time is linear.
"""

import re

_DASH = r"\-‐‑‒–—−－"
_GAP = rf"[ \xa0.{_DASH}]"
# Korean particles follow a number directly, so only ASCII letters and digits extend one.
_START = rf"(?<![\dA-Za-z_])(?<!\d[{_DASH}.,/])"
_END = rf"(?![\dA-Za-z_]|[{_DASH}]\d|[.,]\d{{1,2}}(?!\d))"

_EMAIL = re.compile(
    r"(?<![\w.%+'-])(?P<local>[\w.%+'-]++)(?:[@＠]|%40)"
    r"(?:[\w-]{1,63}\.){1,8}(?:[A-Za-z]{2,24}|한국)"
)
_EMAIL_NAME = re.compile(r"[^\uac00-\ud7a3\u3040-\u30ff\u4e00-\u9fff]*+")
_NUMBER_RUN = re.compile(rf"[+＋(]{{0,2}}\d(?:[ \xa0.()/*{_DASH}]{{0,3}}[\d*]){{6,}}+")

_RESIDENT = re.compile(
    rf"{_START}\d\d(?P<month>\d\d)(?P<day>\d\d)(?P<gap> ?[{_DASH}] ?| ?)"
    rf"(?P<century>\d)(?:\d{{6}}|\*{{6}}){_END}"
)
_CARD = re.compile(
    rf"{_START}(?:\d{{13,19}}|\d{{4}}(?P<gap>{_GAP}| [{_DASH}] |  )"
    rf"(?:\d{{6}}(?P=gap)\d{{4,5}}|\d{{4}}(?P=gap)\d{{4}}(?P=gap)\d{{1,4}}"
    rf"(?P<tail>(?P=gap)\d{{3}}(?![\d/]))?)){_END}"
)
_KOREAN_AREA = r"(?:1[016789]|2|[3-6][1-5]|70|80|50\d?)"
_INTERNATIONAL = re.compile(
    rf"(?<![\dA-Za-z])\(?[+＋] ?[1-9]\d{{0,2}}\)?(?:{_GAP}?\(\d{{1,4}}\))?(?:{_GAP}?\d){{6,12}}(?!\d)"
)
_PHONE = re.compile(
    rf"{_START}(?:"
    rf"(?:\(0{_KOREAN_AREA}\) ?|(?:0|(?:00)?82{_GAP}0?){_KOREAN_AREA}(?:\) ?|{_GAP}| [{_DASH}] ))"
    rf"\d{{3,4}}(?:{_GAP}?| [{_DASH}] )\d{{4}}"
    rf"|(?:0|82)1[016789]\d{{3,4}}{_GAP}?\d{{4}}"  # a Korean mobile, run together
    rf"|(?:(?:00)?1{_GAP}?)?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d{{4}}"  # North America
    rf"|0[1-9](?:[ .]\d\d){{4}}"  # France
    rf"|(?:\(0[1-9]\d{{0,3}}\) ?|0[1-9]\d{{1,3}}[ /{_DASH}])\d{{3,4}}[ {_DASH}]?\d{{3,4}}"
    rf")(?:x\d{{1,5}})?{_END}"
)
_ANY_PHONE = re.compile(rf"{_START}\d(?:[ .{_DASH}]?\d){{6,14}}{_END}")

_FILLER = r"(?:\W|_|number|num|no|is|was|id|me|us|at|on|번호|은|는|이|가){0,12}$"
_AFTER_ORDER_WORD = re.compile(
    r"(?:\b(?:order|invoice|tracking|reference|ref|ticket|case|serial|sku|imei|po|rma|receipt"
    r"|transaction|confirmation|booking|shipment)|주문|송장|접수|예약|승인|거래|상품|등기|일련)"
    + _FILLER.replace("me|us|at|on|", "").replace(r"\W", r"(?:[^\w.,;!?\n]|(?<=no)\.)"),
    re.IGNORECASE,
)
_AFTER_PHONE_WORD = re.compile(
    r"(?:\b(?:phone|telephone|tel|mobile|cell|fax|call|reach|text|whatsapp|telefon|téléphone"
    r"|teléfono|my number)|전화|연락처|휴대폰|핸드폰|팩스)" + _FILLER,
    re.IGNORECASE,
)
_AFTER_CARD_WORD = re.compile(
    r"(?:\b(?:card|visa|mastercard|amex|cc)|카드)" + _FILLER, re.IGNORECASE
)
_AFTER_RESIDENT_WORD = re.compile(r"(?:주민|등록|\brrn|\bresident)" + _FILLER, re.IGNORECASE)
_CONTEXT = 40


def redact(text: str) -> str:
    """Replace each with [email], [phone], [card] or [resident-number]. Order numbers stay."""
    if "@" in text or "＠" in text:
        text = _EMAIL.sub(_mask_email, text)
    pieces: list[str] = []
    done = 0
    for run in _NUMBER_RUN.finditer(text):
        if run.start() < done:
            continue
        for start, end, mask in _private_numbers(text, run.start(), run.end()):
            if start >= done:
                pieces += text[done:start], mask
                done = end
    return "".join(pieces) + text[done:]


def _mask_email(match: re.Match[str]) -> str:
    """Korean sets no space before an address, so Hangul ahead of a Latin name is kept."""
    local = match["local"]
    latin = _EMAIL_NAME.match(local[::-1])
    name = local[len(local) - latin.end() :] if latin and latin.end() else local
    return local[: len(local) - len(name.lstrip("'."))] + "[email]"


def _private_numbers(text: str, start: int, end: int) -> list[tuple[int, int, str]]:
    """The numbers to mask in one run of digits and separators, leftmost and longest first."""
    found = []

    def matches(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        # A little past the run, so that the pattern sees what follows it.
        return [m for m in pattern.finditer(text, start, end + 8) if m.start() < end]

    def follows(words: re.Pattern[str], match: re.Match[str]) -> bool:
        return words.search(text, max(0, match.start() - _CONTEXT), match.start()) is not None

    def is_reference(match: re.Match[str]) -> bool:
        before = text[max(0, match.start() - 2) : match.start()]
        prefixed = before.endswith("#") or (before[:1].isupper() and before[1:] == "-")
        return prefixed or follows(_AFTER_ORDER_WORD, match)

    for match in matches(_RESIDENT):
        is_date = 1 <= int(match["month"]) <= 12 and 1 <= int(match["day"]) <= 31
        plausible = is_date and 1 <= int(match["century"]) <= 8 and not is_reference(match)
        if plausible or follows(_AFTER_RESIDENT_WORD, match):
            found.append((*match.span(), "[resident-number]"))
    for match in matches(_CARD):
        ends = (match.end(), match.start("tail")) if match["tail"] else (match.end(),)
        valid = [stop for stop in ends if _is_card(text[match.start() : stop])]
        if follows(_AFTER_CARD_WORD, match) or (valid and not is_reference(match)):
            found.append((match.start(), (valid or ends)[0], "[card]"))
    found += ((*match.span(), "[phone]") for match in matches(_INTERNATIONAL))
    for match in matches(_PHONE):
        if not is_reference(match) or match[0].startswith("010-"):
            found.append((*match.span(), "[phone]"))
    for match in matches(_ANY_PHONE):
        if follows(_AFTER_PHONE_WORD, match) and not re.match(r"\d{4}\W\d\d\W\d\d(?!\d)", match[0]):
            found.append((*match.span(), "[phone]"))
    return sorted(found, key=lambda span: (span[0], -span[1]))


def _is_card(number: str) -> bool:
    """A card network's first digit, and the Luhn check."""
    digits = [int(char) for char in number if char.isdecimal()]
    doubled = sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    return digits[0] in (2, 3, 4, 5, 6, 9) and (sum(digits[::-2]) + doubled) % 10 == 0
