"""How much of a message is looked at. The rest is delivered, but not scored."""

HEADER_BYTES = 128 * 1024
HEADER_FIELDS = 4000
FIELD_BYTES = 4096
KEPT_HEADER_BYTES = 16 * 1024
BODY_BYTES = 512 * 1024
# Enough raw input to fill both windows, even if every other byte is a carriage return.
RAW_BYTES = 2 * (HEADER_BYTES + BODY_BYTES)

PARTS = 100
NESTING = 16
HTML_TAGS = 6000
TEXT_CHARS = 16 * 1024
LINKS = 100
LINK_CHARS = 200
