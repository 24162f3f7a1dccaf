"""Simplified and Traditional Chinese in text search and in transcripts."""

from contextlib import closing

import pytest

from speechseq.asr.fingerprint import compute_fingerprint
from speechseq.asr.options import RecognitionOptions
from speechseq.asr.postprocessing import TimedWord, apply_script
from speechseq.core.transcript import Segment
from speechseq.errors import OptionError
from speechseq.index.transcripts import TranscriptStore
from speechseq.search.text.exact_match import find_exact_matches
from speechseq.text.alignment.tokens import get_alignment_keys
from speechseq.text.tokenization import expand_query


@pytest.mark.parametrize(
    ("query", "transcript", "expected_count"),
    [
        ("图书馆", "他去圖書館了", 1),
        ("圖書館", "他去图书馆了", 1),
        ("图书馆", "他去圖书館了", 1),
        ("发", "頭髮和發展", 2),
        ("髮", "頭髮和發展", 1),
        ("里面", "裡面和裏面", 2),
        ("裡面", "裏面和里面", 2),
        ("看着", "看著", 1),
        ("看著", "看着", 1),
        ("这个问题应该让专门学习经济的学员来说", "這個問題應該讓專門學習經濟的學員來說", 1),
        ("图书馆", "他去飯館了", 0),
    ],
)
def test_search_matches_either_script(tmp_path, query, transcript, expected_count):
    store = TranscriptStore(tmp_path / "words.db")
    segments = [
        Segment(index, index + 1, 0, "und", text, []) for index, text in enumerate(transcript)
    ]
    with closing(store.database):
        store.put_transcript("digest", "source", [segments])
        assert (
            len(find_exact_matches(store, expand_query(query, store.list_languages())))
            == expected_count
        )


@pytest.mark.parametrize(
    ("language", "recognized", "expected"),
    [
        ("zh-Hans", "看|著|頭|髮。| OK", "看|着|头|发。| OK"),
        ("ZH_cn", "什么|顯|著", "什么|显|著"),
        ("en,zh-hant", "头|发|发|展", "頭|髮|發|展"),
        (["zh-TW", "en"], "干|擾|皇|后|吃", "干|擾|皇|后|吃"),
        ("zh-Hant-HK", "里|面", "裏|面"),
        ("zh-Hans-TW", "圖", "图"),
        ("zh,en-HK", "图|書", "图|書"),
    ],
)
def test_language_tag_selects_script(language, recognized, expected):
    words = [
        TimedWord(text, index, index + 1, 1) for index, text in enumerate(recognized.split("|"))
    ]
    converted = apply_script(words, RecognitionOptions(language=language).chinese_script)
    assert "|".join(word.text for word in converted) == expected
    assert [word[1:] for word in converted] == [word[1:] for word in words]


def test_conflicting_scripts_are_rejected():
    with pytest.raises(OptionError, match="got Hans and Hant"):
        RecognitionOptions(language="zh-Hans,zh-Hant")


def test_script_is_part_of_fingerprint():
    tags = ("zh", "zh-Hans", "zh-Hant", "ZH-cn")
    unconverted, simplified, traditional, mainland = (
        compute_fingerprint(RecognitionOptions(language=tag)) for tag in tags
    )
    assert len({unconverted, simplified, traditional}) == 3
    assert mainland == simplified


def test_alignment_keys_are_equal_in_both_scripts():
    assert (
        get_alignment_keys("輪廓", is_english=False)
        == get_alignment_keys("轮廓", is_english=False)
        == ["轮", "廓"]
    )
