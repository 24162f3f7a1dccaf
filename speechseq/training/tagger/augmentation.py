"""Data augmentation for the tagger: template sampling, small talk and simulated disfluencies."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from random import Random

lazy from sklearn.feature_extraction.text import TfidfVectorizer

from speechseq.lm.sphinx import locate_english_model, read_dictionary
from speechseq.tagging.checkpoint import NO_LABEL
from speechseq.tagging.examples import LabeledSentence, Phrase
from speechseq.tagging.formats.templates import read_templates
from speechseq.tagging.grammar import Grammar
from speechseq.tagging.tokenization import to_spoken_words

SMALL_TALK_PATH = Path(__file__).parents[2] / "tagging" / "small_talk.txt"
VALUE_PLACEHOLDER = "thingamajig"  # in small talk, replaced with a name or a slot value
MAX_SMALL_TALK_SIMILARITY = 0.55  # cosine similarity of TF-IDF vectors


def sample_sentences(grammar: Grammar, count: int, rng: Random) -> list[LabeledSentence]:
    """Sample up to `count` sentences: half uniformly over labels, half uniformly over templates."""
    templates_by_label = defaultdict(list)
    for template in grammar.templates:
        templates_by_label[template.label].append(template)
    groups = list(templates_by_label.values())
    templates = (
        grammar.templates[i // 2 % len(grammar.templates)]
        if i % 2
        else rng.choice(groups[i // 2 % len(groups)])
        for i in range(count)
    )
    return [
        sentence
        for template in templates
        if (sentence := grammar.sample_sentence(template, rng)).phrases
    ]


def generate_small_talk(
    examples: Sequence[LabeledSentence], count: int, rng: Random
) -> list[LabeledSentence]:
    """Sample up to `count` unlabeled sentences.

    Those similar to the wording of `examples` are dropped: "my name is" may introduce a slot.
    """
    values = [phrase.words for example in examples for phrase in example.phrases if phrase.slot]

    def sample_words() -> tuple[str, ...]:
        is_value = values and rng.random() < 0.3
        replacement = rng.choice(values) if is_value else (_sample_rare_word(rng),)
        words = _sample_small_talk("small talk", rng)
        return tuple(
            token
            for word in words
            for token in (replacement if word == VALUE_PLACEHOLDER else [word])
        )

    sentences = [sample_words() for _ in range(count)]
    carrier_phrases = {
        words: None
        for example in examples
        if len(words := tuple(w for p in example.phrases if not p.slot for w in p.words)) > 2
        or words == example.words
    }
    if carrier_phrases:
        vectors = TfidfVectorizer(analyzer=list).fit_transform([*sentences, *carrier_phrases])
        similarities = (vectors[:count] @ vectors[count:].T).max(axis=1).toarray()[:, 0]
        sentences = [
            words
            for words, similarity in zip(sentences, similarities, strict=True)
            if similarity < MAX_SMALL_TALK_SIMILARITY
        ]
    return [
        LabeledSentence.from_phrases(
            [Phrase(words + (rng.choice(sentences) if i % 4 == 0 else ()))], NO_LABEL
        )
        for i, words in enumerate(sentences)
    ]


def substitute_slot_values(
    examples: Sequence[LabeledSentence], rng: Random
) -> list[LabeledSentence]:
    """Copy each sentence that has slots, with values sampled from sentences of the same label."""
    values = defaultdict(list)
    for example in examples:
        for phrase in example.phrases:
            values[example.label, phrase.slot].append(phrase)
    return [
        LabeledSentence.from_phrases(
            (rng.choice(values[example.label, p.slot]) if p.slot else p for p in example.phrases),
            example.label,
        )
        for example in examples
        if any(phrase.slot for phrase in example.phrases)
    ]


def augment_sentence(
    example: LabeledSentence,
    examples: Sequence[LabeledSentence],
    small_talk: Sequence[LabeledSentence],
    rng: Random,
) -> LabeledSentence:
    """Randomly reorder, truncate and extend `example`, and insert fillers and unknown values.

    Appended sentences come from `examples`; some openings and closings come from `small_talk`.
    """
    draw_uniform = rng.random
    groups = _group_by_slot(example)
    if len(groups) > 1 and example.label != NO_LABEL:
        if draw_uniform() < 0.15:
            groups.insert(rng.randrange(len(groups)), groups.pop(rng.randrange(len(groups))))
        if draw_uniform() < 0.12:  # a sentence fragment or a short answer
            start = rng.choice([i for i, group in enumerate(groups) if group[-1].slot])
            groups = groups[start : start + rng.randint(1, 3)]
    if draw_uniform() < 0.08 and (other := rng.choice(examples)).label == example.label:
        groups += [[Phrase(rng.choice([("and",), ("and", "also"), ()]))], *_group_by_slot(other)]
    phrases = [phrase for group in groups for phrase in group]
    if draw_uniform() < 0.15 and (slot_indices := [i for i, p in enumerate(phrases) if p.slot]):
        # Only the context distinguishes an unknown value from noise, so it is left unchanged.
        index = rng.choice(slot_indices)
        words = list(phrases[index].words)
        has_left_context = index > 0 and not phrases[index - 1].slot
        if not has_left_context or len(words) > 2 or draw_uniform() < 0.3:
            words[rng.randrange(len(words))] = _corrupt_word(rng.choice(words), rng)
        else:
            words = [_sample_rare_word(rng) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
        phrases[index] = Phrase(tuple(words), phrases[index].slot)
    elif draw_uniform() < 0.6:
        phrases = [perturbed for phrase in phrases for perturbed in _perturb_phrase(phrase, rng)]
    if not _find_repeated_slots(example.phrases):  # else it would learn to split two-word values
        for index in reversed(_find_repeated_slots(phrases)):
            phrases.insert(index, Phrase(("and",)))
    for category, probability, index in (("closing", 0.2, len(phrases)), ("opening", 0.3, 0)):
        if draw_uniform() < probability:
            use_small_talk = small_talk and draw_uniform() < 0.3
            phrases.insert(
                index,
                Phrase(
                    rng.choice(small_talk).words
                    if use_small_talk
                    else _sample_small_talk(category, rng)
                ),
            )
    return LabeledSentence.from_phrases(phrases, example.label)


def _find_repeated_slots(phrases: Sequence[Phrase]) -> list[int]:
    """Return the indices of the phrases that have the same slot as their predecessor."""
    pairs = enumerate(pairwise(phrases), 1)
    return [
        index
        for index, (previous, phrase) in pairs
        if previous.slot and previous.slot == phrase.slot
    ]


def _group_by_slot(example: LabeledSentence) -> list[list[Phrase]]:
    """Group each slot with the words before it, which indicate its role."""
    groups: list[list[Phrase]] = [[]]
    for phrase in example.phrases:
        groups[-1] += [phrase] if phrase.slot else [Phrase((word,)) for word in phrase.words]
        if phrase.slot:
            groups.append([])
    return [group for group in groups if group]


def _perturb_phrase(phrase: Phrase, rng: Random) -> list[Phrase]:
    """Randomly insert a word next to `phrase`, or replace or delete it if it is not a slot."""
    draw = rng.random()
    if draw < 0.04:
        return [Phrase(_sample_small_talk("filler", rng)), phrase]
    if draw < 0.08:
        return [Phrase((_sample_common_word(rng),)), phrase]
    if draw < 0.09:
        return [phrase, Phrase((_sample_rare_word(rng),))]
    if phrase.slot or draw > 0.24:
        return [phrase]
    # Sampled even for a deletion: skipping the call would change the dataset of every seed.
    replacement = Phrase((_sample_common_word(rng),))
    return [replacement] if draw < 0.18 else []


def _corrupt_word(word: str, rng: Random) -> str:
    """Replace or delete one character, to simulate a recognition error."""
    index = rng.randrange(len(word))
    return word[:index] + rng.choice(["", *"aeiostnd"]) + word[index + 1 :] or word


def _sample_small_talk(category: str, rng: Random) -> tuple[str, ...]:
    grammar = _load_small_talk_grammar()
    return grammar.sample_sentence(
        rng.choice([t for t in grammar.templates if t.label == category]), rng
    ).words


def _sample_common_word(rng: Random) -> str:
    return rng.choice(_load_vocabularies()[0])


def _sample_rare_word(rng: Random) -> str:
    return rng.choice(_load_vocabularies()[1])


@cache
def _load_small_talk_grammar() -> Grammar:
    return read_templates(SMALL_TALK_PATH)


@cache
def _load_vocabularies() -> tuple[list[str], list[str]]:
    """Return common words, from the small talk, and rare ones, from CMUdict (mostly names)."""
    dictionary = read_dictionary(locate_english_model()[0] / "cmudict-en-us.dict")
    common_words = sorted(set(to_spoken_words(SMALL_TALK_PATH.read_text("utf-8"))))
    return common_words, list(filter(str.isalpha, dictionary))
