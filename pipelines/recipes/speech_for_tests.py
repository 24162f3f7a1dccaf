"""Synthesize the test fixtures' speech. Requires `pip install piper-tts` and eSpeak NG.

Usage: python pipelines/recipes/speech_for_tests.py tests/speech
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import av
from demo_corpus import load_voice, save_opus, synthesize_to_file

ENGLISH_TEXTS = {
    "numbers": "In nineteen eighty-four, the ticket cost twenty-five dollars.",
    "names": "Please ask Okonjo about the Zentrivo contract, and about the quick pay invoice.",
}
SPANISH_TEXT = (
    "Buenos días a todos. Mañana vamos a visitar la casa de mi hermana en la ciudad. "
    "Después vamos a comer en un restaurante pequeño."
)


def main(output_directory: Path) -> None:
    voice = load_voice("ljspeech")
    for name, text in ENGLISH_TEXTS.items():
        synthesize_to_file(voice, text, output_directory / f"{name}.opus")
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(
            ["espeak-ng", "-v", "es", "-s", "150", "-w", file.name, SPANISH_TEXT], check=True
        )
        with av.open(file.name) as container:
            waveforms = [frame.to_ndarray()[0] / 32768 for frame in container.decode()]
    save_opus(waveforms, output_directory / "spanish.opus")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
