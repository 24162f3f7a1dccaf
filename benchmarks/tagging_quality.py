"""A tagger's quality on a test file.

Usage: python benchmarks/tagging_quality.py slots MODEL text/snips/test.conll
       python benchmarks/tagging_quality.py labels MODEL text/poems/test.tsv text/poems/train.tsv
       python benchmarks/tagging_quality.py speech MODEL speech/orders/slots.tsv
"""

import csv
import json
import sys
from pathlib import Path
from statistics import fmean

lazy from seqeval.metrics import f1_score as compute_slot_f1
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
lazy from sklearn.metrics import accuracy_score, f1_score
lazy from sklearn.pipeline import make_pipeline

import speechseq
from speechseq.filesystem.text_files import read_lines
from speechseq.tagging.formats.conll import read_conll
from speechseq.tagging.formats.writers import render_result
from speechseq.tagging.tokenization import to_spoken_words


def read_sentences(path: Path) -> list:
    return list(read_conll(path, list(read_lines(path))))


def compute_slot_metrics(tagger: speechseq.Tagger, test: Path) -> tuple[float, float]:
    """Return seqeval's slot F1 on the file's own tokenization, and the label accuracy."""
    references = read_sentences(test)
    results = tagger.tag_texts(" ".join(sentence.words) for sentence in references)
    lines = (render_result(result, "conll", []).decode().splitlines() for result in results)
    predicted = [
        [line.split("\t")[1] for line in sentence_lines if "\t" in line] for sentence_lines in lines
    ]
    accuracy = fmean(r.label == s.label for r, s in zip(results, references, strict=True))
    return compute_slot_f1([sentence.tags for sentence in references], predicted), accuracy


def evaluate_slots(tagger: speechseq.Tagger, test: Path) -> None:
    print("slot F1 {:.2%}, label accuracy {:.2%}".format(*compute_slot_metrics(tagger, test)))


def evaluate_labels(tagger: speechseq.Tagger, test: Path, train: Path) -> None:
    (texts, references), training_data = (
        ([row["text"] for row in read_rows(path)], [row["label"] for row in read_rows(path)])
        for path in (test, train)
    )
    predictions = {"speechseq": [result.label for result in tagger.tag_texts(texts)]}
    for baseline in (LogisticRegression(), LogisticRegressionCV(max_iter=1000)):
        fitted = make_pipeline(TfidfVectorizer(), baseline).fit(*training_data)
        predictions[f"TF-IDF, {type(baseline).__name__}"] = fitted.predict(texts)
    for name, predicted in predictions.items():
        macro_f1 = f1_score(references, predicted, average="macro", labels=sorted(set(references)))
        print(
            f"{name}: accuracy {accuracy_score(references, predicted):.1%}, macro F1 {macro_f1:.1%}"
        )


def evaluate_speech(tagger: speechseq.Tagger, table: Path) -> None:
    """Count the recordings whose label and slots all match, comparing numbers in spoken form."""
    references = {table.parent / row["path"]: row for row in read_rows(table)}
    correct_counts = {"text": 0, "heard": 0}
    for result in tagger.tag(*references):
        row = references[result.path]
        expected = sorted(
            (name, to_spoken_words(value)) for name, value in json.loads(row["slots"]).items()
        )
        for field in correct_counts:
            predicted = sorted(
                (slot.name, to_spoken_words(getattr(slot, field))) for slot in result.slots
            )
            correct_counts[field] += predicted == expected and result.label == row["intent"]
    for field, count in correct_counts.items():
        print(f"all slots correct, by {field!r}: {count} of {len(references)}")


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(read_lines(path), delimiter="\t", quoting=csv.QUOTE_NONE))


if __name__ == "__main__":
    task, model, *files = sys.argv[1:]
    measure = {"slots": evaluate_slots, "labels": evaluate_labels, "speech": evaluate_speech}[task]
    measure(speechseq.Tagger(model), *map(Path, files))
