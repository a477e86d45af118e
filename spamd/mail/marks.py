"""The marks that other filters leave on mail: tags in the subject, and headers with their findings.

In a Junk folder that another filter filled, every spam bears them. Learned, they would outweigh the
spam's own words, and they are gone on the day that the other filter is switched off.
"""

import re

_FINDING = r"(?:spam|junk|bulk|phish(?:ing)?|virus|ube|uce|fraud|unsure|marketing|graymail|unchecked)"
_HEDGE = r"(?:(?:possibl[ey]|probabl[ey]|potential|likely|suspect(?:ed)?|maybe|anti)[ _-]?)"
_DEGREE = r"(?:[ _:-]{0,2}(?:e?-?mail|message|verdacht|suspected|low|medium|high|score|level)){0,2}"
_SCORE = r"[ \d.,:=/%#*+!?-]{0,24}?(?:\([\d.,/ -]{1,14}\) ?)?"
_WORDS = rf"(?:{_HEDGE}?{_FINDING}{_DEGREE}|suspicious|disarmed|external|ext)"
_TAG = re.compile(
    rf"""
      [\[{{(<] [ !*?]{{0,6}} {_WORDS} {_SCORE} [\]}})>]        # [SPAM], {{Spam?}}, [Possible spam: 7.5]
    | [*+?!\#=-]{{2,9}} [ ]? {_WORDS} {_SCORE} [*+?!\#=-]{{2,9}}   # ***SPAM***, *** SPAM(9.1) ***
    | ^ (?-i: (?:SPAM|JUNK) (?:-[A-Z]{{3,4}})? : )              # SPAM:
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MAY_BE_TAGGED = re.compile(r"spam|junk|bulk|phish|virus|u[bc]e|fraud|uns|marketing|gray|unch|susp|disa|ext")

_FILTER_HEADER = re.compile(
    rb"""
      x-.*(?: spam | junk | virus | phish | bayes | scanner | scanned | filter | quarantine | bogosity )
    | x-(?: amavis | assp | barracuda | asg | brightmail | cloudmark | cmae | cnfs | crm114 | forefront
          | ironport | ipas | klms | kse | mimecast | pmx | perlmx | proofpoint | sophos | sea | tm-as | tmase
          | vade | vr | ctch | pyzor | dcc | razor | sa | greylist | rdns-status | mailcleaner | fortimail
          | feas | eset | ms-exchange-organization-[sp]cl | message-delivery | sid-result ) (?: - | $ )
    """,
    re.VERBOSE,
)


def untagged(subject: str) -> str:
    """The subject without tags such as ***SPAM*** and [Suspected spam]. A list's [tag] stays."""
    if not _MAY_BE_TAGGED.search(subject.lower()):  # several times faster than finding no tag
        return subject
    plain, tags = _TAG.subn("\0", subject)
    return " ".join(filter(None, map(str.strip, plain.split("\0")))) if tags else subject


def is_filter_header(name: bytes) -> bool:
    """For a name in lower case."""
    return bool(_FILTER_HEADER.match(name))
