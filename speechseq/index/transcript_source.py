"""The provenance of a stored transcript: the column `transcripts.source`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto


class Origin(Enum):
    RECOGNIZER = auto()
    USER_FILE = auto()  # imported from a file that a user wrote or corrected
    UNEDITED_OUTPUT = auto()  # imported from a file as `transcribe -o` wrote it


PREFIXES = {Origin.USER_FILE: "own ", Origin.UNEDITED_OUTPUT: "output ", Origin.RECOGNIZER: ""}


@dataclass(frozen=True)
class TranscriptSource:
    """`to_text` and `from_text` define the stored form."""

    origin: Origin
    # Separated by spaces: for an import, the digests of the file's name and of the files seen;
    # then the configuration fingerprint of each recognition.
    fingerprints: str

    @classmethod
    def from_import(cls, origin: Origin, digests: Iterable[str]) -> TranscriptSource:
        return cls(origin, " ".join(digests))

    @classmethod
    def from_text(cls, text: str) -> TranscriptSource:
        origin = next(origin for origin, prefix in PREFIXES.items() if text.startswith(prefix))
        return cls(origin, text.removeprefix(PREFIXES[origin]))

    def to_text(self) -> str:
        return PREFIXES[self.origin] + self.fingerprints

    @property
    def is_imported(self) -> bool:
        return self.origin is not Origin.RECOGNIZER

    def has_digest(self, digest: str) -> bool:
        return digest in self.fingerprints.split()

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Return whether the latest recognition has the configuration `fingerprint`."""
        return self.fingerprints.endswith(fingerprint)

    def add_fingerprint(self, fingerprint: str) -> TranscriptSource:
        """Return the source after a recognition, which replaces all but an imported transcript."""
        return replace(
            self,
            fingerprints=f"{self.fingerprints} {fingerprint}" if self.is_imported else fingerprint,
        )
