"""Build a tagger's training and validation sets from a training file."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

from speechseq.errors import InputError
from speechseq.tagging.checkpoint import NO_LABEL
from speechseq.tagging.examples import LabeledSentence
from speechseq.tagging.grammar import Grammar
from speechseq.tagging.tokenization import to_spoken_words
from speechseq.training.tagger import augmentation
from speechseq.training.tagger.sources import read_training_file, unify_name_spellings

MAX_LABELS, MAX_SLOTS = 500, 100
HELD_OUT_FRACTION, MAX_HELD_OUT, MIN_HELD_OUT = 0.1, 400, 20
SAMPLES_PER_TEMPLATE, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 100, 5000, 20_000
SMALL_TALK_FRACTION, MIN_SMALL_TALK, MAX_SMALL_TALK = 0.3, 100, 1500


@dataclass(frozen=True)
class TaggerDataset:
    training: list[LabeledSentence]
    validation: list[LabeledSentence]
    value_counts: dict[str, Counter[str]]  # the frequency of each value, by slot
    listed_values: dict[str, list[str]]

    @property
    def labels(self) -> list[str]:
        return sorted({e.label for e in self.training if e.label is not None}) or [NO_LABEL]


def load_dataset(
    path: Path,
    values_path: Path | None,
    validation_path: Path | None,
    small_talk: bool | None,
    seed: int,
) -> TaggerDataset:
    """Read or sample the sentences in `path`, augment them, and hold out a validation set.

    `values_path` overrides the lists of a template file. `validation_path` replaces the held-out
    split. If `small_talk` is None, small talk is added when the file has templates or slots.
    """
    rng, source = Random(seed), read_training_file(path, values_path)
    listed_values: dict[str, list[str]] = {}
    if isinstance(source, Grammar):
        count = min(
            MAX_SAMPLE_COUNT, max(MIN_SAMPLE_COUNT, SAMPLES_PER_TEMPLATE * len(source.templates))
        )
        examples = augmentation.sample_sentences(source, count, rng)
        listed_values = source.expand_slot_values()
    else:
        examples = source
    if not examples:
        raise InputError(path, "has no sentences")
    examples, held_out = (examples, []) if validation_path else _split_validation(examples, rng)
    value_counts = _count_slot_values(examples, listed_values)
    labels = {example.label for example in examples} - {None}
    if len(labels) > MAX_LABELS:
        raise InputError(path, f"has {len(labels)} labels; the maximum is {MAX_LABELS}")
    if len(value_counts) > MAX_SLOTS:
        raise InputError(path, f"has {len(value_counts)} slots; the maximum is {MAX_SLOTS}")
    is_sampled, small_talk_examples = isinstance(source, Grammar), []
    if (bool(value_counts) or is_sampled) if small_talk is None else small_talk:
        count = min(MAX_SMALL_TALK, max(MIN_SMALL_TALK, round(SMALL_TALK_FRACTION * len(examples))))
        small_talk_examples = augmentation.generate_small_talk(examples, count, rng)
    if not value_counts and len(labels) + bool(small_talk_examples) < 2:
        raise InputError(path, "has no slots and fewer than two labels, so nothing to learn")
    if is_sampled:
        training = [
            augmentation.augment_sentence(example, examples, small_talk_examples, rng)
            for example in examples
        ]
        held_out = [
            augmentation.augment_sentence(example, examples, small_talk_examples, rng)
            for example in held_out
        ]
    else:
        training = examples + augmentation.substitute_slot_values(examples, rng)
    if validation_path:
        validation_source = read_training_file(validation_path, None)
        if isinstance(validation_source, Grammar):
            raise InputError(validation_path, "has templates; validate on CoNLL or a table")
        held_out = unify_name_spellings(examples, validation_source)
        validation_labels = {e.label for e in held_out} - {None}
        has_slots = any(phrase.slot in value_counts for e in held_out for phrase in e.phrases)
        training_labels = {e.label for e in training + small_talk_examples}
        if validation_labels.isdisjoint(training_labels) and (
            (validation_labels and labels) or not has_slots
        ):
            raise InputError(
                validation_path,
                f"has none of the {'labels' if validation_labels else 'slots or labels'} of {path}",
            )
    return TaggerDataset(
        _split_into_chunks(training + small_talk_examples),
        _split_into_chunks(held_out),
        value_counts,
        listed_values,
    )


def _split_validation(
    examples: list[LabeledSentence], rng: Random
) -> tuple[list[LabeledSentence], list[LabeledSentence]]:
    """Return (training, validation). The first examples of each label and slot are for training."""
    held_out_count = min(MAX_HELD_OUT, round(HELD_OUT_FRACTION * len(examples)))
    training: list[LabeledSentence] = []
    held_out: list[LabeledSentence] = []
    name_counts: Counter[str | None] = Counter()
    held_out_start = len(examples) - (held_out_count if held_out_count >= MIN_HELD_OUT else 0)
    for index, example in enumerate(rng.sample(examples, len(examples))):
        names = {example.label, *(phrase.slot for phrase in example.phrases)}
        is_held_out = index >= held_out_start and all(name_counts[name] > 5 for name in names)
        (held_out if is_held_out else training).append(example)
        name_counts.update(names)
    return training, held_out


def _count_slot_values(
    examples: list[LabeledSentence], listed_values: dict[str, list[str]]
) -> dict[str, Counter[str]]:
    value_counts = {
        slot: Counter(2 * [" ".join(to_spoken_words(value)) for value in values])
        for slot, values in listed_values.items()
    }
    for example in examples:
        for words, slot in example.phrases:
            if slot:
                value_counts.setdefault(slot, Counter())[" ".join(words)] += 1
    return value_counts if listed_values else dict(sorted(value_counts.items()))


def _split_into_chunks(examples: list[LabeledSentence]) -> list[LabeledSentence]:
    return [chunk for example in examples for chunk in example.split_chunks()]
