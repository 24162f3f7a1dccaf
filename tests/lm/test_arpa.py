"""Reading and writing ARPA language models."""

import arpa
import numpy as np
import pytest

from speechseq.errors import InputError
from speechseq.lm.arpa import read_arpa
from speechseq.lm.ngram import NO_CONTEXT, advance_context, build_ngram_model


def test_train_lm_output_scores_equally_in_reference_reader(workspace, cli):
    (workspace / "a.txt").write_text("Mr. Lee paid $25. He paid twice!\n\nLee paid.\n")
    assert "3 sentences" in cli("train", "lm", "a.txt", "-o", "a.arpa").stderr
    (reference,), (words, orders) = arpa.loadf("a.arpa"), read_arpa(workspace / "a.arpa")
    assert {"mister", "twenty", "dollars"} < set(words)
    model, sentence = build_ngram_model(orders), "he paid twenty lee paid twice"
    context, total = advance_context(model, NO_CONTEXT, words.index("<s>"))[1], 0
    for word in [*sentence.split(), "</s>"]:
        score, context = advance_context(model, context, words.index(word))
        total += score
    assert total / np.log(10) == pytest.approx(reference.log_s(sentence), abs=1e-4)
    cli("train", "lm", "a.txt", "-o", "a.txt", code=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("some text", "is not an ARPA"),
        ("\\data\\\n\\1-grams:\n-1 a", "is truncated"),
        ("\\1-grams:\n-1 a\n\\2-grams:\n-1 a b\n\\end\\", "line 4"),
        ("\\1-grams:\n-1 a\n\\end\\", "must list <s>"),
    ],
)
def test_malformed_file_is_rejected_with_cause(tmp_path, text, cause):
    (tmp_path / "model.arpa").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=cause):
        read_arpa(tmp_path / "model.arpa")
