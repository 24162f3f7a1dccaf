"""Request and response models of the JSON API. Times are presentation times in seconds."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from speechseq.limits import MAX_CHANNELS, MAX_QUERY_S

MAX_HITS, MAX_EXAMPLES, MAX_SECONDS = 1000, 20, 1e7
MAX_UPLOAD_BYTES = 50_000_000  # one minute of 32-bit stereo at 96 kHz
Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
ChannelNumber = Annotated[int, Field(ge=0, lt=MAX_CHANNELS)]
Id = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]+$", max_length=6000)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
ExportFormat = Literal["csv", "tsv", "json", "html", "eaf", "textgrid", "audacity", "clips"]


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Example(RequestModel):
    source: Id = Field(description="The id of a recording or of a clip")
    at: tuple[Seconds, Seconds] | None = Field(None, description="Optional for a clip")
    channel: ChannelNumber | None = None

    @model_validator(mode="after")
    def _validate_span(self) -> Self:
        if self.at and not 0 < self.at[1] - self.at[0] <= MAX_QUERY_S:
            raise ValueError(
                f"at must last more than 0 s and at most {MAX_QUERY_S:.0f} s, got {self.at}"
            )
        return self


class Search(RequestModel):
    text: Text | None = Field(None, description="Searched in the transcripts, then acoustically")
    examples: list[Example] = Field(
        [], max_length=MAX_EXAMPLES, description="Examples of the same word"
    )
    term: Text | None = Field(None, description="The term whose marks annotate the hits")
    from_marks: bool = Field(
        False, description="Use spans marked right as examples, and rank those marked wrong last"
    )
    top: int = Field(20, ge=1, le=MAX_HITS)

    @model_validator(mode="after")
    def _validate_query(self) -> Self:
        if self.from_marks and not self.term:
            raise ValueError("from_marks requires term")
        if not (self.text or self.examples or self.from_marks):
            raise ValueError("one of text, examples and from_marks is required")
        return self


class Marking(RequestModel):
    term: Text
    recording: Id
    channel: ChannelNumber
    start: Seconds
    end: Seconds
    is_right: bool | None = Field(description="null deletes the mark")
    clip_digest: Digest | None = Field(
        None, description="The digest of a query clip to associate with the term"
    )


class TermRename(RequestModel):
    term: Text
    new_term: Text
    merge: bool = Field(False, description="Allow a `new_term` that has marks")


class Problem(BaseModel):
    detail: str


class Summary(BaseModel):
    name: str
    path: str = Field(description="The index directory")
    quoted_path: str = Field(description="`path` as an argument in the server's shell")
    root: str = Field(description="The common parent directory of all recordings")
    recordings: int
    duration: float
    transcripts: int
    max_upload_bytes: int = MAX_UPLOAD_BYTES
    max_query_s: float = MAX_QUERY_S
    max_hits: int = MAX_HITS


class Recording(BaseModel):
    id: str
    name: str = Field(description="The file name, with unprintable characters escaped")
    folder: str
    duration: float
    damage: str | None
    is_missing: bool = Field(description="Its file was moved or deleted, or its disk is unplugged")


class Recordings(BaseModel):
    total: int
    recordings: list[Recording]


class Channel(BaseModel):
    channel: int
    speech: list[tuple[float, float]]


class OpenRecording(Recording):
    channels: list[Channel] = Field(description="The indexed channels")


class Clip(BaseModel):
    id: str
    duration: float
    channel: int = Field(description="The loudest channel")
    digest: Digest = Field(description="The SHA-256 of its bytes")
    term: str = Field(description="The term of its earlier marks, or else an unused one")


class Line(BaseModel):
    """A segment of a transcript."""

    track: int = Field(description="The index of the tier in an annotation file")
    channel: int
    speaker: str | None = Field(description="The speaker's name in the transcript, if any")
    start: float
    end: float
    words: list[tuple[str, float, float]] = Field(
        description="(text, start, end); the texts concatenate to the line"
    )


class Place(BaseModel):
    recording: Recording
    channel: int
    start: float
    end: float
    is_right: bool | None = Field(description="The span's mark, or null if it has none")


class Hit(Place):
    score: float
    is_good: bool
    found_by: Literal["sound", "text"]
    is_like_wrong: bool = Field(description="Whether it is a near copy of a span marked wrong")


class Hits(BaseModel):
    hits: list[Hit]
    has_more: bool
    notes: list[str] = Field(description="Warnings about examples that could not be used")


class Term(BaseModel):
    term: str
    right: int
    wrong: int
