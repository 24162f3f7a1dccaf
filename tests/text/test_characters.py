"""The tokenizers' outputs are stored in indexes and learned by taggers, so they are pinned."""

import pytest

from speechseq.tagging.tokenization import to_spoken_words
from speechseq.text.alignment.tokens import get_alignment_keys
from speechseq.text.tokenization import extract_terms


@pytest.mark.parametrize(
    ("text", "terms", "alignment_keys", "tagger_tokens"),
    [
        ("Don't", "dont", "dont", "don t"),
        ("Caf\u00e9", "cafe\u0301", "caf\u00e9", "cafe"),
        ("ma\u02e5-1SG", "ma\u02e5 1sg", "ma1sg", "ma one sg"),
        ("中國", "中 國", "中 国", "中 国"),
        ("$25 p.m.", "25 p m", "25pm", "twenty five dollars pm"),
    ],
)
def test_tokenizers_keep_stored_forms(text, terms, alignment_keys, tagger_tokens):
    assert extract_terms(text, "") == terms.split()
    assert get_alignment_keys(text, is_english=False) == alignment_keys.split()
    assert list(to_spoken_words(text)) == tagger_tokens.split()
