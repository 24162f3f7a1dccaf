"""Relevance feedback, with a stub in place of the search."""

from pathlib import Path

from speechseq.core.hits import Example, Hit, Mark
from speechseq.search import feedback

TAPE = Path("tape.wav")


def make_judgment(start, is_right, duration_s=1):
    return Mark("ferry", TAPE, 0, start, start + duration_s, is_right)


def load_example(judgment):
    return Example(judgment.path, (judgment.start, judgment.end)) if judgment.start != 8 else None


def test_positive_examples_are_newest_loadable_short_spans():
    judgments = [make_judgment(start, True) for start in range(11)]
    judgments += [make_judgment(20, False), make_judgment(30, True, duration_s=31)]
    examples = feedback.load_positive_examples(judgments, load_example)
    assert [example.at[0] for example in examples] == [10, 9, 7, 6, 5, 4, 3, 2]


def test_near_copies_and_negatives_are_ranked_last():
    scores = {0: 0.9, 10: 0.89, 20: 0.88, 30: 0.6}
    hits = [Hit(TAPE, 0, start, start + 1, score) for start, score in scores.items()]
    judgments = [make_judgment(0, False), make_judgment(20, False), make_judgment(20, True)]
    copies = feedback.find_near_copies(judgments[:1], load_example, lambda _: hits)
    ranked = feedback.demote_negatives(feedback.judge_hit(hit, judgments, copies) for hit in hits)
    assert [(hit.start, *flags) for hit, *flags in ranked] == [
        (20, True, False),
        (30, None, False),
        (10, None, True),
        (0, False, False),
    ]
