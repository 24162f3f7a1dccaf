"""Text that an XML 1.0 document can hold."""

import re

# The complement of the production `Char`. Not even a character reference may stand for these.
NON_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def sanitize_label(text: str) -> str:
    """Replace control characters by spaces, and the rest of what XML forbids by U+FFFD."""
    return NON_XML_CHARACTER.sub("\ufffd", re.sub(r"[\x00-\x1f]", " ", text))
