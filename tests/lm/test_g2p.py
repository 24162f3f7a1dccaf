"""Grapheme-to-phoneme conversion."""

from speechseq.lm.g2p import load_english_g2p


def test_g2p_predicts_pronunciations_of_oov_words():
    for word, phones in [("blorfing", "B L AO R F IH NG"), ("knightship", "N AY T SH IH P")]:
        assert phones.split() in load_english_g2p().predict_pronunciations(word)
