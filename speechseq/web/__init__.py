"""`speechseq serve`: a JSON API over an index, and the page in `static` that uses it."""
