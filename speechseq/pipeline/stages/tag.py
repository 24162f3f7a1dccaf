"""The `tag` stage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from speechseq.pipeline.records import RecognizedRecording, TaggedRecording
from speechseq.pipeline.stages.base import Requirements, RunContext, Stage
lazy from speechseq.asr.word_lists import select_hotwords
lazy from speechseq.tagging.tagger import TurnTagger
lazy from speechseq.tagging.turns import Document

# An alias is evaluated lazily. As a dataclass annotation, the union would import the tagger.
type TaggerSource = Path | TurnTagger


@dataclass
class TagStage(Stage):
    """Find the label and the slots of each turn with `model`, a file or a loaded tagger."""

    name = "tag"
    input_type = RecognizedRecording
    output_type = TaggedRecording

    model: TaggerSource

    def plan_requirements(self, requirements: Requirements, context: RunContext) -> Requirements:
        """Load the tagger, and pass the values listed in its templates upstream as hotwords."""
        model, threads = self.model, context.executor.threads
        self._tagger = TurnTagger(model, threads) if isinstance(model, Path) else model
        hotwords = (*requirements.hotwords, *select_hotwords(self._tagger.metadata.listed_values))
        return replace(requirements.add_fingerprint(self._tagger.digest), hotwords=hotwords)

    def run(
        self,
        records: Iterable[RecognizedRecording],
        requirements: Requirements,
        context: RunContext,
    ) -> Iterator[TaggedRecording]:
        for record in records:
            (tagged,) = self._tagger.tag_documents([Document.from_transcript(record.transcript)])
            yield TaggedRecording(record, tagged, self._tagger.metadata.slots)
