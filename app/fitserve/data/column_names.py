"""What a column's name hints at. A name never decides alone: the values must agree."""

import re
from functools import lru_cache

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|ids|uuid|guid|key|index|idx|row|rows?_?n(um|umber|ames?)?|rowid|no|nr|serial)\W*$"
    r"|^(id[\W_]|unnamed|#$|__index_level|(column|field)[ _]?1$|\.\.\.1$))|[a-z](Id|ID)$"
)
# These are matched against the name's words, in lower case and with a space between them.
_POSTCODE = re.compile(r"\b(zip|zip ?code|zip ?5|post ?code|postal( ?code)?|plz|postleitzahl|cep|fips)$")
_THINGS = "store|shop|customer|user|product|item|branch|dept|site|account|vendor|supplier|employee|region"
_CODE = re.compile(
    rf"(?<!\bof )\b(id|code|sku|naics|sic|isin)$|^({_THINGS}) ?(id|no|nr|num|number)$"
    r"|^(id|cod|code) (?!(len|size|count|lines|cov))"
)
_DATE = re.compile(r"(?<!\bto )\b(date|dates|fecha|dob|dt|timestamp|born|birthday|birthdate)\b|datum\b| (at|on)$")
_ONLY_DATE = re.compile(r"day|(order|start|end|ship|due|sale|invoice|trade|event|hire) ?(date|day)")
_CONTACT = re.compile(r"\b(phone|telephone|tel|mobile|fax|ip)( (no|number|addr|address))?$")
_PERIOD = re.compile(r"\b(month|period|periode|ym|yyyymm|yearmonth|monat|mois|mes)$")
_BIRTH = re.compile(r"birth|\b(dob|born)\b|geburt|geboorte|naissance|nacimiento|nascita|nascimento")
_DURATION = re.compile(r"duration|dauer|durée|duraci|\b(elapsed|length|lap|pace|runtime|wait|spent|taken|split|chip)\b")


def names_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name))


def names_postcode(name: str) -> bool:
    return bool(_POSTCODE.search(_words(name)))


def names_code(name: str) -> bool:
    return bool(_CODE.search(_words(name)))


def names_date(name: str) -> bool:
    return bool(_DATE.search(_words(name)) or _ONLY_DATE.fullmatch(_words(name)))


def names_contact(name: str) -> bool:
    return bool(_CONTACT.search(_words(name)))


def names_period(name: str) -> bool:
    return bool(_PERIOD.search(_words(name)))


def names_birth(name: str) -> bool:
    return bool(_BIRTH.search(_words(name)))


def names_duration(name: str) -> bool:
    return bool(_DURATION.search(_words(name)))


@lru_cache(maxsize=16)
def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
