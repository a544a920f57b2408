"""A spreadsheet's number or date as its cell shows it.

IronCalc lays it out. It is given one section of the format, in the syntax that it reads, and a value that needs no sign
and no rounding: by itself it shows 0.999 as 0.00, -0.1 as 0.1 and 9:30 as 9:29.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

from factflow.common.errors import quoted

UNREADABLE = "#VALUE!"  # what IronCalc shows for a format that it does not know
EPOCH = datetime(1899, 12, 30)
# Formats that follow the computer's region, and how the United States show them. The first two are built in.
REGIONAL = {
    r"^mm-dd-yy$": "m/d/yyyy",
    r"^m/d/yy h:mm$": "m/d/yyyy h:mm",
    r"^\[\$-(F800|x-sysdate)\].*": "dddd, mmmm d, yyyy",
    r"^\[\$-(F400|x-systime)\].*": "h:mm:ss AM/PM",
}
LANGUAGES = {0x00: "en", 0x07: "de", 0x09: "en", 0x0A: "es", 0x0C: "fr", 0x10: "it"}  # by the last byte of Windows' ids
TAG = re.compile(r"\[\$([^\]-]*)(?:-([^\]]*))?\]")  # a currency and a language, as in [$€-407]
TEXT = r'"[^"]*"|[\\_*].|\[[^\]]*\]'  # the parts of a format that stand for no digit
CONDITION = re.compile(r"\[(<=?|>=?|=)(-?[\d.]+)\]")

Value = float | date | time | timedelta


class Display:
    def __init__(self) -> None:
        import ironcalc  # rarely needed

        self.book = ironcalc.create("cell", "en", "UTC")
        self.regional: str | None = None  # a text whose spelling depends on the computer's region, once there is one

    def __call__(self, value: Value, style: str) -> str:
        """Raises ValueError."""
        regional = next((form for name, form in REGIONAL.items() if re.match(name, style, re.IGNORECASE)), None)
        form = TAG.sub(lambda tag: f'"{tag[1]}"' if tag[1] else "", regional or style)
        form = re.sub(rf"{TEXT}|[^ -~]", _plain_part, form)
        if isinstance(value, int | float):
            text = self._number(value, form)
        else:
            text = self._moment(value, form, "en" if regional else _language(style))
        if UNREADABLE in text:
            raise ValueError(f"its format {quoted(style)} cannot be read. Format the cell as text, and type it again")
        self.regional = self.regional or (regional and text)
        return " ".join(text.split())

    def _number(self, value: float, form: str) -> str:
        number = Decimal(f"{value:.15g}")  # a spreadsheet keeps 15 digits
        sections = re.findall(rf"((?:{TEXT}|[^;])*);", form + ";")
        section = _section_for(number, [each for each in sections if "@" not in each] or sections)
        has_minus = number < 0 and section == sections[0]  # a section for negative numbers has its own sign
        section, number = CONDITION.sub("", section), abs(number)
        code = re.sub(TEXT, "", section).upper()
        if general := re.search("GENERAL|@", code):
            # A whole number keeps all its digits, where the cell would round a bar code to 4.00638E+12.
            digits = f"{number:f}" if number == int(number) else self._shown(float(number), "General")
            text = self._shown(1, re.sub(f"(?i){general[0]}", f'"{digits}"', section, count=1))
        elif fraction := re.fullmatch(r"([#0]+ +)?[?#]+/(\?+|\d+)", section.replace("\\", "")):
            text = _as_fraction(Fraction(number), bool(fraction[1]), fraction[2])
        elif "/" in code:
            return UNREADABLE
        else:
            text = self._shown(float(_rounded(number, code)), section).replace("E-00", "E+00")
        return "-" + text.lstrip() if has_minus and re.search("[1-9]", text) else text

    def _moment(self, value: date | time | timedelta, form: str, language: str | None) -> str:
        if isinstance(value, time):
            value = datetime.combine(EPOCH + timedelta(1), value) - timedelta(1)
        elif isinstance(value, date) and not isinstance(value, datetime):
            value = datetime.combine(value, time())
        seconds = round((value - EPOCH if isinstance(value, datetime) else value).total_seconds())
        if form == "mm:ss":
            form, seconds = "[mm]:ss", seconds % 3600
        has_names = re.search("(?i)mmm|ddd", re.sub(TEXT, "", form))
        if has_names and not language:
            return UNREADABLE
        return self._shown((seconds + 0.001) / 86400, form, language if has_names and language else "en")

    def _shown(self, number: float, form: str, language: str = "en") -> str:
        if self.book.get_locale() != language:
            self.book.set_locale(language)
        self.book.update_cell_with_number(0, 1, 1, number)
        style = self.book.get_cell_style(0, 1, 1)
        style["num_fmt"] = form.replace('""', "")  # it takes two texts that touch for one with a quote in it
        self.book.set_cell_style(0, 1, 1, style)
        return self.book.get_formatted_cell_value(0, 1, 1)


def _plain_part(part: re.Match[str]) -> str:
    """The padding that lines up a column goes, and a bare sign such as £ gets quotes."""
    return "" if part[0][0] in "_*" else f'"{part[0]}"' if len(part[0]) == 1 else part[0]


def _language(style: str) -> str | None:
    """Of the names of months and days. None if IronCalc does not have it."""
    name = (tag[2] if (tag := TAG.search(style)) else None) or "0"
    if re.fullmatch("[0-9A-Fa-f]+", name):
        return LANGUAGES.get(int(name, 16) & 0xFF)
    return name[:2] if name[:2] in LANGUAGES.values() else None


def _section_for(number: Decimal, sections: list[str]) -> str:
    """They are for positive numbers, negative ones and zero, unless they have conditions, as for telephone numbers."""
    if not CONDITION.search(sections[0]):
        place = 0 if number > 0 else 1 if number < 0 else 2
        return sections[place if place < len(sections) else 0]
    for section in sections:
        condition = CONDITION.search(section)
        if not condition or "=><"[int(number.compare(Decimal(condition[2])))] in condition[1]:
            return section
    return "General"


def _rounded(number: Decimal, code: str) -> Decimal:
    """To the last digit that the format shows, with halves going up."""
    places = len(decimals[1]) if (decimals := re.search(r"\.([0#?]*)", code)) else 0
    if "E" in code:
        places -= number.adjusted()
    else:
        places += 2 * code.count("%") - 3 * len(re.findall(r",(?=[^0#?]*$)", code))  # a comma at the end: in thousands
    return number.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP, Context(prec=400))


def _as_fraction(number: Fraction, mixed: bool, below: str) -> str:
    """IronCalc has no fractions. `below` is the denominator, or a question mark for each of its digits."""
    size = int(below) if below.isdigit() else number.limit_denominator(10 ** len(below) - 1).denominator
    above = round(number * size)
    whole, above = divmod(above, size) if mixed else (0, above)
    parts = [str(whole)] * bool(whole) + [f"{above}/{size}"] * bool(above)
    return " ".join(parts) or "0"
