"""The columns of a row of clues: the two dozen numbers to which a message is reduced for calibration.

The first columns, one for each field, are the fields' votes: the mean log-ratio of their tokens.
"""

from spamd.evidence.fields import Field

VOTES = slice(0, len(Field))
(
    # Sums over the tokens of the text, and over those of the rest.
    TEXT_MARGIN,  # of the token weights
    OTHER_MARGIN,
    TEXT_TOTAL,  # of the log-ratios: a long message is surer than a short one, which a mean hides
    OTHER_TOTAL,
    TEXT_SPAMMY,  # of the strong log-ratios alone, which many weak ones cannot dilute
    OTHER_SPAMMY,
    TEXT_HAMMY,
    OTHER_HAMMY,
    # The share of tokens that were met before, less the usual share.
    KNOWN_WORDS,
    KNOWN_HEADERS,
    KNOWN_LETTERS,  # of the text's fragments: it is low in a script or language that was never taught
    WORST_PASSAGE,  # the vote of the spammiest run of words
    LENGTH,
    SIGN_PRIORS,  # their sum
    BIAS,  # always 1
    COUNT,
) = range(len(Field), len(Field) + 16)

MARGINS = slice(TEXT_MARGIN, OTHER_MARGIN + 1)
KNOWN = slice(KNOWN_WORDS, KNOWN_LETTERS + 1)
OF_TEXT = [
    *(Field.PAIRS, Field.WORDS, Field.SUBJECT_GRAMS, Field.TEXT_GRAMS),
    *(TEXT_MARGIN, TEXT_TOTAL, TEXT_SPAMMY, TEXT_HAMMY),
]
USUALLY_KNOWN_WORDS, USUALLY_KNOWN_HEADERS, USUALLY_KNOWN_LETTERS = 0.7, 0.9, 0.9
