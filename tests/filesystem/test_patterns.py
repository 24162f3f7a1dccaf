"""The path patterns of `--exclude` and `--in`."""

from pathlib import Path

import pytest

from speechseq.filesystem.patterns import compile_path_patterns


@pytest.mark.parametrize(
    ("pattern", "is_match"),
    [
        ("*.wav", True),
        ("./b/*.wav", True),
        ("a/*.wav", False),
        ("a/**/*.wav", True),
        ("**/b/**/c?.wav", True),
        ("b\\cd.wav", True),
        ("/x/a/b/cd.wav", True),
        ("d.wav", False),
        ("", False),
    ],
)
def test_patterns_match_whole_trailing_components(pattern, is_match):
    assert bool(compile_path_patterns([pattern]).search(str(Path("/x/a/b/cd.wav")))) == is_match
