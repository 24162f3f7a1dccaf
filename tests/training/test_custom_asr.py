# ruff: noqa: RUF001
import json
import math
import shutil
import unicodedata
from itertools import groupby, product

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.special import log_softmax

import speechseq
from speechseq.asr.ctc.beam_search import prefix_beam_search
from speechseq.asr.ctc.posteriors import Posteriors
from speechseq.asr.decoding_options import CtcDecodingOptions
from speechseq.asr.hybrid.custom_decoder import CustomCtcDecoder, CustomLanguageModel
from speechseq.asr.whisper import recognizer
from speechseq.cli.main import main
from speechseq.core.timing import Span
from speechseq.errors import InputError, ModelError
from speechseq.formats.annotations.writers import build_eaf, build_textgrid
from speechseq.formats.datasets import Utterance, read_labels, read_utterances
from speechseq.formats.transcript.writers import FORMATS
from speechseq.lm.ngram import NO_CONTEXT, advance_context
from speechseq.models.checkpoint import Weights, read_metadata
from speechseq.models.pretrained import RECOGNITION_ENCODER
from speechseq.text.alignment.aligner import align_text
from speechseq.text.alphabet import Alphabet
from speechseq.text.error_rates import compute_error_counts
from speechseq.text.units import BLANK, SPACE
from speechseq.training.custom_asr import dataset, filtering
from speechseq.training.custom_asr.decoder_tuning import INITIAL_OPTIONS
from speechseq.training.custom_asr.fine_tuning import BucketingSampler
from speechseq.training.data import augmentation
from tests.support.audio import (
    DEMO,
    DEMO_NAMES,
    list_words,
    load_speech,
    make_noise,
    save_audio,
    stack_channels,
)

# English in an invented spelling, with Cyrillic, IPA, a click, an apostrophe and tone marks.
TRANSLITERATION = str.maketrans(
    dict(zip("abdfghlmnprstvw", "ąбдфгʼлмŋпрʃǃвш", strict=True)) | {"e": "э\u0301", "o": "ɔ\u0300"}
)
STORM = DEMO / "corpus/storm.opus"


def transliterate_text(text):
    return unicodedata.normalize("NFC", text.lower().translate(TRANSLITERATION))


def normalize_to_nfc(alphabet, text):
    return unicodedata.normalize("NFC", " ".join(alphabet.fit_to_texts([text]).split_words(text)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ẹ̀kọ́ àti “Ọ̀rọ̀”, (rere).", "ẹ̀kọ́ àti ọ̀rọ̀ rere"),
        ("ǂʼAmkoe !Xóõ //Kabbo |a =ga, hau!", "ǂʼamkoe !xóõ //kabbo |a =ga hau"),
        ("'a'a ka\u2019i k'o'", "'a'a ka'i k'o'"),
        ("ˈt͡ʃʰaːŋ˧˥ | ma55", "ˈt͡ʃʰaːŋ˧˥ ma55"),
        ("هَل كـتاب، می\u200cرود؟", "هَل كتاب می\u200cرود"),
        ("Кто-то - [смех] ЁЖ <noise>", "кто-то ёж"),
        ("IŞIK İki ılık", "ışık iki ılık"),
        ("नमस्ते। 你好，世界。", "नमस्ते 你好 世界"),
    ],
)
def test_alphabet_keeps_letters_of_any_script_in_nfc_and_nfd(text, words):
    for form in ("NFC", "NFD"):
        normalized = unicodedata.normalize(form, text)
        assert normalize_to_nfc(Alphabet(), normalized) == unicodedata.normalize("NFC", words)


def test_alphabet_honors_extra_and_ignored_letters():
    assert (
        normalize_to_nfc(
            Alphabet(extra_letters=":", ignored="-\u0301", keeps_case=True), "Ná-ta: x"
        )
        == "Nata: x"
    )


def make_posteriors(alphabet, text, confusions=()):
    """Emit each letter, then a blank. A confusion (position, letter) outscores the true letter."""
    path = [
        label
        for letter in alphabet.encode_words(alphabet.split_words(text))
        for label in (letter, BLANK)
    ]
    scores = 12 * np.eye(len(alphabet.letters))[path]
    for position, competitor in confusions:
        scores[2 * position, alphabet.letters.index(competitor)] = 12.3
    states = np.log(np.tile([0.01, 0.99], (len(path), 1)))
    return Posteriors(log_softmax(scores, axis=1).astype("f"), states.astype("f"))


def build_decoder(*sentences, options=INITIAL_OPTIONS, hotwords=()):
    alphabet = Alphabet().fit_to_texts(sentences)
    language_model = CustomLanguageModel.from_sentences(
        alphabet, [alphabet.split_words(sentence) for sentence in sentences]
    )
    return CustomCtcDecoder.from_language_model(language_model, options, hotwords)


def decode_words(decoder, text, confusions=(), decoder_name="ctc"):
    return [
        word.text
        for word in decoder.decode(
            make_posteriors(decoder.alphabet, text, confusions), decoder_name
        )
    ]


def test_language_model_resolves_confusions_in_known_and_oov_words():
    decoder = build_decoder("kitabu kizuri", "vitabu vizuri", "kitu kidogo", "mtoto mdogo")
    assert decode_words(decoder, "kitabu", [(2, "d")], "greedy") == ["kidabu"]
    assert decode_words(decoder, "kitabu", [(2, "d")]) == ["kitabu"]
    assert decode_words(decoder, "mzuri vidogo", [(9, "t")]) == ["mzuri", "vidogo"]


def test_hotword_resolves_confusion_and_keeps_capitalization():
    texts = "kitabu kizuri", "vitabu vizuri", "kitu kidogo"
    assert decode_words(build_decoder(*texts), "zagoba", [(4, "g")]) == ["zagoga"]
    decoder = build_decoder(*texts, hotwords=["Zagoba"])
    assert [
        decoder.display_forms[word] for word in decode_words(decoder, "zagoba", [(4, "g")])
    ] == ["Zagoba"]


def test_unspaced_script_times_each_character_with_its_combining_marks():
    decoder = build_decoder("น้ำดี 你好", "がく ok")
    words = decoder.decode(make_posteriors(decoder.alphabet, "ดี好が ok"), "ctc")
    actual = [(word.text, word.is_joined) for word in words]
    assert actual == [("ดี", False), ("好", True), ("が", True), ("ok", False)]
    assert [word.start_frame for word in words] == [0, 3, 5, 10]
    assert compute_error_counts(decoder.alphabet, ["你好が ok"], ["你が ok"]).words.wer == 1 / 4


@pytest.mark.parametrize("seed", range(4))
def test_beam_search_with_letter_ngrams_equals_brute_force(seed):
    options = CtcDecodingOptions(0.8, 0.5, -1.0, 0.3, beam_size=4000, letter_beam=99.0)
    decoder = build_decoder("ab ba", "aab b", "ba ab", options=options)
    graph, rng = decoder.graph, np.random.default_rng(seed)
    scores = log_softmax(2 * rng.standard_normal((6, 4)), axis=1).astype(np.float32)

    def score_labels(letters):
        targets = torch.tensor([letters], dtype=torch.long)
        score = -torch.ctc_loss(torch.tensor(scores)[:, None], targets, [6], [len(letters)], 0, 2)
        context, log_probability, spelling_score, word = graph.start_context, 0.0, 0.0, []
        state = advance_context(decoder.letter_model, NO_CONTEXT, SPACE)[1]
        for letter in [*letters, None]:
            if letter is not None:
                log_probability, state = advance_context(decoder.letter_model, state, letter)
                spelling_score += log_probability
            if letter not in (SPACE, None):
                word.append(letter)
                continue
            if word_ids := word and graph.letter_tree.find_words(word):
                log_probability, context = advance_context(graph.ngrams, context, word_ids[0])
            elif word:
                log_probability, context = -1.0 + 0.3 * len(word) + spelling_score, NO_CONTEXT
            if word:
                score += 0.8 * log_probability + 0.5
            spelling_score, word = 0.0, []
        return float(score)

    paths = product(range(4), repeat=6)
    label_sequences = {tuple(n for n, _ in groupby(path) if n != BLANK) for path in paths}
    letters, _ = prefix_beam_search(scores, graph, options, decoder.letter_model)
    assert score_labels(letters.tolist()) == pytest.approx(
        max(score_labels(list(x)) for x in label_sequences), abs=1e-4
    )


def test_manifests_and_tiers_give_the_same_utterances(tmp_path):
    audio_path = save_audio(tmp_path / "a b.wav", make_noise(70))
    tier = [(500, 1500, "ǃa, é"), (62500, 64000, 'say "b"')]
    tiers = {"tx@A": tier[:1], "tx@B": tier[1:], "ft@A": [(500, 1500, "a gloss")]}
    rows = [
        {"path": audio_path.name, "start": a / 1000, "end": b / 1000, "text": t} for a, b, t in tier
    ]
    files = {
        "a.eaf": build_eaf(tiers, audio_path).encode(),
        "a b.TextGrid": build_textgrid(tiers, 0, 70).encode("utf-16"),
        "a.jsonl": "\n\n".join(map(json.dumps, rows)).encode(),
        "a.json": json.dumps({"path": audio_path.name, "segments": rows}).encode(),
        "a.csv": "\ufeffMy corpus\r\nPath;Start;End;Sentence\r\n;;;\r\na b.wav;0,5;1,5;ǃa, é\r\n"
        'a b.wav;1:02,5;64;"say ""b"""\r\n'.encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        utterances = read_utterances([tmp_path / name], ["TX@*"])
        assert [(*u.span, u.text) for u in utterances] == [
            (a / 1000, b / 1000, t) for a, b, t in tier
        ]
        assert {u.path.resolve() for u in utterances} == {audio_path.resolve()}
    assert len(read_utterances([tmp_path], ["tx@*"])) == 2  # the eaf and the TextGrid agree
    with pytest.raises(InputError, match="name a tier with --tier"):
        read_utterances([tmp_path / "a.eaf"])
    (tmp_path / "moved").mkdir()
    audio_path.rename(tmp_path / "moved" / audio_path.name)
    with pytest.raises(InputError, match="--media"):
        read_utterances([tmp_path / "a.eaf"], ["tx@A"])
    assert read_utterances([tmp_path / "a.eaf"], ["tx@A"], tmp_path / "moved")[0].path.is_file()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("1,,", "both a start and an end"),
        ("2,1,", "after the start"),
        ("1,x,", "'x' is not a valid time"),
        ("1,2,left", "channel must be an integer from 0, got 'left'"),
    ],
)
def test_invalid_manifest_row_error_has_line_number(tmp_path, cells, cause):
    (tmp_path / "a.csv").write_text(f"path,text,start,end,channel\n{STORM},a,{cells}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_utterances([tmp_path / "a.csv"])


def test_filter_merges_adjacent_annotations_and_rejects_unusable_ones():
    rows = [(0, 1, "A"), (1, 2, "b"), (2, 3, "xxx"), (3, 4, "c"), (5, 6, "in 1984"), (7, 8, "[hm]")]
    utterances = [Utterance(STORM, Span(a, b), text, tier="A") for a, b, text in rows]
    utterances += [
        Utterance(STORM, Span(10, 15), "d", tier="A"),
        Utterance(STORM, Span(11, 12), "e"),
    ]
    rejected = filtering.RejectedUtterances()
    kept = filtering.filter_utterances(utterances, Alphabet(), rejected)
    assert [(*u.span, u.text) for u in kept] == [(0, 2, "a b"), (3, 4, "c"), (10, 15, "d")]
    assert [[u.text for u in group] for group in rejected.values()] == [
        ["xxx"],
        ["in 1984"],
        ["[hm]"],
        ["e"],
    ]
    phonetic = [u._replace(text=f"[{u.text}]") for u in kept]
    assert filtering.strip_phonetic_brackets(phonetic) == kept


def test_extract_clips_uses_speech_channel_and_records_rejections(tmp_path):
    audio_path = save_audio(
        tmp_path / "a.wav", stack_channels(make_noise(40), load_speech("storm"))
    )
    (corrupt_path := tmp_path / "b.wav").write_text("no sound")
    spans = [(0.5, 3), (0, math.inf), (50, 51), (20, 21)]
    utterances = [Utterance(audio_path, Span(*span), "a") for span in spans]
    utterances += [
        Utterance(audio_path, Span(1, 2), "a" * 99),
        Utterance(corrupt_path, Span(0, 1), "a"),
    ]
    (kept,) = dataset.extract_clips(
        utterances, tmp_path, rejected := filtering.RejectedUtterances()
    )
    np.testing.assert_allclose(
        kept.clip.load_samples(), load_speech("storm")[8000:48000], atol=1e-3
    )
    assert [u for group in rejected.values() for u in group] == utterances[1:]


@pytest.mark.parametrize("speaker_count", [1, 12])
def test_splits_share_no_speaker_or_sentence(speaker_count):
    utterances = [
        Utterance(STORM, Span(0, 1), f"s{n % 50}", f"p{n % speaker_count}") for n in range(200)
    ]
    splits = dataset.split_clips([dataset.UtteranceClip(None, u, 3.0) for u in utterances], seed=1)
    field = "speaker" if speaker_count > 1 else "text"
    training, held_out = ({getattr(c.utterance, field) for c in split} for split in splits)
    assert not training & held_out
    assert 16 <= len(splits[1]) <= 40
    assert sum(map(len, splits)) == 200


@pytest.fixture(scope="module")
def custom_model(tmp_path_factory):
    """A model trained on sentence-level ELAN annotations, with one interruption and resume."""
    directory = tmp_path_factory.mktemp("own")
    english = speechseq.Transcriber(passes=1, threads=1)
    for label in read_labels(DEMO / "text.tsv"):
        (transcript,) = english.transcribe(label.path)
        tier = [
            (round(1000 * s.start) - 100, round(1000 * s.end) + 100, transliterate_text(s.text))
            for s in align_text([label.text], transcript).segments
        ]
        text = build_eaf({"tx": tier}, label.path).replace('"./', f'"{label.path.parent.as_uri()}/')
        (directory / f"{label.path.stem}.eaf").write_text(text, "utf-8")
    (directory / "more.txt").write_text(transliterate_text("zebra umbrella\n"), "utf-8")
    model, compute_losses, steps = (
        directory / "own.safetensors",
        BucketingSampler.compute_losses,
        [],
    )

    def interrupt_once(self, network, step, rng):
        steps.append(step)
        if len(steps) == 12:
            raise KeyboardInterrupt
        return compute_losses(self, network, step, rng)

    command = ["train", "recognizer", directory, "-o", model, "--text", directory / "more.txt"]
    command += "--language qaa --steps 50 --copies 1 --threads 1 -f json".split()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("speechseq.training.custom_asr.fine_tuning.BATCH_FRAMES", 200)
        patch.setattr(BucketingSampler, "compute_losses", interrupt_once)
        results = [CliRunner().invoke(main, map(str, command)) for _ in range(2)]
    assert [result.exit_code for result in results] == [1, 0], results[-1].output
    assert steps[11:13] == [11, 10]
    assert json.loads(results[1].stdout) == read_metadata(model)["held_out"]
    return model


def test_custom_model_outputs_its_alphabet_with_accurate_timestamps(custom_model, monkeypatch):
    english = {
        name: speechseq.transcribe(DEMO / f"corpus/{name}.opus", passes=1) for name in DEMO_NAMES
    }
    monkeypatch.setattr(recognizer, "WhisperCheckpoint", None)
    transcripts = list(
        speechseq.Transcriber(weights=custom_model, threads=1).transcribe(DEMO / "corpus")
    )
    references = [
        transliterate_text(label.text) for label in sorted(read_labels(DEMO / "text.tsv"), key=str)
    ]
    alphabet = Alphabet.from_dict(read_metadata(custom_model)["alphabet"])
    assert (
        compute_error_counts(alphabet, references, [t.text for t in transcripts]).characters.cer
        < 0.2
    )
    assert all(unicodedata.is_normalized("NFC", t.text) for t in transcripts)
    assert {s.language for t in transcripts for s in t.segments} == {"qaa"}
    timing_errors_s = [
        abs(word.start - other.start) + abs(word.end - other.end)
        for transcript in transcripts
        for word in list_words(transcript)
        for other in list_words(english[transcript.path.stem])
        if len(other.word) > 4 and word.word == transliterate_text(other.word)
    ]
    assert len(timing_errors_s) > 20
    assert np.median(timing_errors_s) < 0.12


def test_model_file_includes_vocabulary_and_work_directory_is_deleted(custom_model):
    language_model = CustomLanguageModel.from_weights(
        Weights.load(custom_model, RECOGNITION_ENCODER, "acoustic")
    )
    reference_words = {w for label in read_labels(DEMO / "text.tsv") for w in label.text.split()}
    # No transcript has a z, so "zebra" is outside the alphabet.
    assert set(language_model.words) == set(
        language_model.alphabet.split_words(
            transliterate_text(" ".join([*reference_words, "umbrella"]))
        )
    )
    assert not [path for path in custom_model.parent.iterdir() if path.is_dir()]


def test_music_yields_empty_transcript(custom_model, tmp_path):
    music = augmentation.generate_music(80_000, np.random.default_rng(0))
    assert not speechseq.transcribe(
        save_audio(tmp_path / "a.wav", music / 10), weights=custom_model
    ).text


def test_all_recognition_commands_accept_custom_model(custom_model, workspace, cli):
    weights_option, word = (
        ["--weights", shutil.copy(custom_model, "own.safetensors")],
        transliterate_text("lighthouse"),
    )
    cli("transcribe", "corpus/storm.opus", *weights_option, "-o", "out", "-f", ",".join(FORMATS))
    for format_ in FORMATS.values():
        assert word in (workspace / f"out/storm.{format_.extension}").read_text("utf-8")
    chained = cli(
        "run", "scan", "corpus/storm.opus", "segment", "recognize", *weights_option, "write"
    )
    assert chained.stdout.endswith((workspace / "out/storm.txt").read_text("utf-8"))
    cli("index", "corpus/storm.opus", "--transcribe", *weights_option)
    (hit,) = speechseq.Index().search_text(word, by_sound=False)
    text = transliterate_text(read_labels(DEMO / "text.tsv")[1].text)
    (workspace / "said.txt").write_text(text, "utf-8")
    aligned = json.loads(cli("align", "corpus/storm.opus", "said.txt", *weights_option).stdout)
    (timed,) = [w for s in aligned["segments"] for w in s["words"] if w["word"] == word]
    assert timed["start"] == hit.start == pytest.approx(4.5, abs=0.15)
    (workspace / "own.tsv").write_text(f"path\ttext\ncorpus/storm.opus\t{text}", "utf-8")
    metrics = json.loads(
        cli("evaluate", "transcribe", "own.tsv", *weights_option, "-f", "json").stdout
    )
    assert metrics["character_error_rate"] < 0.2


@pytest.mark.parametrize(
    "option",
    ["--passes 2", "--accurate", "--translate", "--language en", "--decoder hybrid", "--model x"],
)
def test_custom_model_rejects_incompatible_options(custom_model, cli, option):
    stderr = cli("transcribe", STORM, "--weights", custom_model, *option.split(), code=2).stderr
    assert option.split()[0] in stderr.splitlines()[-1]
    assert custom_model.name in stderr


def test_corrupt_ngrams_are_rejected_on_load(custom_model):
    weights = Weights.load(custom_model, RECOGNITION_ENCODER, "acoustic")
    weights.arrays["word_ngrams.2.words"] = weights.arrays["word_ngrams.2.words"] + 1000
    with pytest.raises(ModelError, match="is damaged"):
        CustomLanguageModel.from_weights(weights)


def test_training_rejects_output_conflicts_and_insufficient_data(custom_model, tmp_path, cli):
    eaf, original_bytes = custom_model.with_name("storm.eaf"), custom_model.read_bytes()
    assert "is an input" in cli("train", "recognizer", eaf, "-o", eaf, "--overwrite", code=2).stderr
    assert "not an unedited" in cli("train", "lm", eaf, "-o", custom_model, code=2).stderr
    assert custom_model.read_bytes() == original_bytes
    result = cli("train", "recognizer", eaf, "-o", tmp_path / "a.safetensors", code=1)
    assert "only 2 different utterances" in result.stderr
    assert not list(tmp_path.iterdir())
