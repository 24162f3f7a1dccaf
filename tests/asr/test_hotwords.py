"""Recognition with hotwords, a closed lexicon or a user's language model."""

import pytest

import speechseq
from speechseq.asr.hotword_correction import HotwordCorrector
from speechseq.asr.hybrid.biasing import PronunciationLexicon
from speechseq.asr.postprocessing import TimedWord
from speechseq.lm.decoding_graph import load_english_graph
from tests.support.audio import DEMO, SPEECH_DIRECTORY, to_spoken_form

STORM = DEMO / "corpus/storm.opus"


def test_user_language_model_selects_homophones_and_adds_words(workspace, cli):
    text = "The storm came early in the mourning. "
    text += "We could not sea the lighthowse until the reign had stopped."
    (workspace / "a.txt").write_text(f"{text}\n" * 3)
    cli("train", "lm", "a.txt", "-o", "a.arpa")
    output = cli("transcribe", STORM, "--passes", 1, "--lm", "a.arpa").stdout
    assert to_spoken_form(output) == to_spoken_form(text)


@pytest.mark.parametrize("options", [[], ["--decoder", "ctc"]])
def test_closed_lexicon_restricts_output_and_keeps_display_forms(workspace, cli, options):
    words = ["the", "Storm", "came", "early", "in", "morning", "LightHowse", "rain"]
    (workspace / "a.txt").write_text("\n".join([*words, "X9 S T AA1 P T"]))
    output = cli("transcribe", STORM, "--lexicon", "a.txt", *options).stdout
    assert output.startswith("the Storm came early in the morning")
    assert set(output.split()) <= {*words, "X9"}
    assert options or {"LightHowse", "X9"} < set(output.split())


@pytest.mark.parametrize(("passes", "expected_hotword"), [(1, "Okonjo"), (2, "Kwikpay")])
def test_hotwords_apply_in_each_pass_without_changing_other_speech(passes, expected_hotword):
    hotwords = ["Zentrivo", "Kwikpay", "Okonjo", "Stormcloud", "Morningstar", "Rayne"]
    transcriber = speechseq.Transcriber(passes=passes, hotwords=hotwords)
    names_path = SPEECH_DIRECTORY / "names.opus"
    names, storm = transcriber.transcribe(names_path, STORM)
    decoder = "hybrid" if passes == 1 else None
    assert {expected_hotword, "Zentrivo"} < set(names.text.split())
    assert expected_hotword not in speechseq.transcribe(names_path, decoder=decoder).text
    assert storm.text == speechseq.transcribe(STORM, decoder=decoder).text


def test_correction_applies_user_case_only_to_oov_hotwords():
    texts = [" Open", ' "youtrack\'s",', " apple", " you", " track."]
    words = [TimedWord(text, 10 * i, 10 * i + 9, 0.9) for i, text in enumerate(texts)]
    corrector = HotwordCorrector(["YouTrack", "Apple"], PronunciationLexicon(load_english_graph()))
    corrected = corrector.correct_words(words, [])
    assert "".join(word.text for word in corrected) == ' Open "YouTrack\'s", apple YouTrack.'
    assert (corrected[-1].start_frame, corrected[-1].end_frame) == (30, 49)
