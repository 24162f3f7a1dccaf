// One row of a hit list: audio excerpt, transcript context, score and relevance judgment.

import { fetchJson, indexSummary } from "./api.js";
import { createElement, createIconButton, setChildren } from "./dom.js";
import { AudioExcerpt } from "./excerpt.js";
import { formatTimestamp, getRecordingUrl, getRelativeDirectory } from "./format.js";

const AUDIO_CONTEXT_S = 0.8;
const MAX_SPAN_S = 60;
const TRANSCRIPT_CONTEXT_S = 4;
const CONTEXT_WORD_COUNT = 7;
const MAX_TRACK_COUNT = 3;

/** The list item of a search hit or of a stored judgment. */
export class HitRow {
  #transcriptContext = createElement("div.hit-context");

  /**
   * @param {object} hit A hit or mark from the API.
   * @param {(isRelevant: ?boolean) => void} onJudge Receives null if the judgment is removed.
   */
  constructor(hit, onJudge) {
    this.hit = hit;
    const { recording, channel, start } = hit;
    const span = [start, Math.min(hit.end, start + MAX_SPAN_S)];
    const contextSpan = [
      Math.max(0, start - AUDIO_CONTEXT_S),
      Math.min(recording.duration, span[1] + AUDIO_CONTEXT_S),
    ];
    this.element = createElement("li.hit", { tabIndex: -1 });
    this.excerpt = new AudioExcerpt(this.element, {
      source: recording.id,
      channel,
      contextSpan,
      span,
    });
    const toggleJudgment = (isRelevant) => onJudge(hit.is_right === isRelevant ? null : isRelevant);
    this.relevantButton = createIconButton(".relevant", "check", "Right (Y)", () =>
      toggleJudgment(true),
    );
    this.irrelevantButton = createIconButton(".irrelevant", "cross", "Wrong (N)", () =>
      toggleJudgment(false),
    );
    this.recordingLink = createElement(
      "a.name",
      { href: getRecordingUrl(recording, hit), title: "Open the recording at this hit (Enter)" },
      recording.name,
    );
    const directory = getRelativeDirectory(recording);
    const metadata = createElement(
      "div.metadata",
      {},
      createElement("time", {}, formatTimestamp(start, 1)),
      channel > 0 && createElement("span", {}, `channel ${channel}`),
      directory && createElement("span.directory", { title: recording.folder }, directory),
    );
    setChildren(
      this.element,
      this.excerpt.playButton,
      createElement("div.audio-info", {}, this.recordingLink, metadata),
      this.excerpt.waveform.element,
      createScoreElement(hit),
      createElement("div.judgment-buttons", {}, this.relevantButton, this.irrelevantButton),
      this.#transcriptContext,
    );
    this.setJudgment(hit.is_right);
  }

  /** Update the hit and its buttons, without saving. `isRelevant` is null for no judgment. */
  setJudgment(isRelevant) {
    this.hit.is_right = isRelevant;
    this.relevantButton.ariaPressed = isRelevant === true;
    this.irrelevantButton.ariaPressed = isRelevant === false;
    this.element.classList.toggle("judged-irrelevant", isRelevant === false);
  }

  /** Load audio and text. Never rejects: the excerpt shows its own error, and text is optional. */
  loadDetails() {
    return Promise.allSettled([
      this.excerpt.loadAudio(),
      indexSummary.transcripts && this.#loadTranscriptContext(),
    ]);
  }

  async #loadTranscriptContext() {
    const { recording, channel, start, end } = this.hit;
    const query = {
      start: Math.max(0, start - TRANSCRIPT_CONTEXT_S),
      end: end + TRANSCRIPT_CONTEXT_S,
    };
    const lines = await fetchJson(`recordings/${recording.id}/transcript`, { query });
    const channelLines = lines.filter((line) => line.channel === channel);
    const linesByTrack = Map.groupBy(
      channelLines.length ? channelLines : lines,
      (line) => line.track,
    );
    const visibleTracks = [...linesByTrack].sort(([a], [b]) => a - b).slice(0, MAX_TRACK_COUNT);
    setChildren(
      this.#transcriptContext,
      visibleTracks.map(([, trackLines]) => createContextParagraph(trackLines, this.hit)),
    );
  }
}

/** Highlight the hit's words in context. Each word of `lines` is `[text, start, end]`. */
function createContextParagraph(lines, { start, end }) {
  // The last word of a line has no trailing space.
  const words = lines.flatMap(({ words }) =>
    words.with(-1, words.at(-1).with(0, `${words.at(-1)[0]} `)),
  );
  // The overlap must cover half of the word or half of the hit.
  const overlapsHit = ([, wordStart, wordEnd]) =>
    2 * (Math.min(wordEnd, end) - Math.max(wordStart, start)) >=
    Math.min(wordEnd - wordStart, end - start);
  const precedingCount = words.filter((word) => word[1] < start && !overlapsHit(word)).length;
  const [matchStart, matchEnd] = words.some(overlapsHit)
    ? [words.findIndex(overlapsHit), words.findLastIndex(overlapsHit) + 1]
    : [precedingCount, precedingCount];
  const joinWords = (startIndex, endIndex) =>
    words
      .slice(Math.max(0, startIndex), endIndex)
      .map(([text]) => text)
      .join("");
  const matchText = joinWords(matchStart, matchEnd) || "… "; // No word overlaps the hit.
  return createElement(
    "p",
    { dir: "auto" },
    matchStart > CONTEXT_WORD_COUNT && "… ",
    joinWords(matchStart - CONTEXT_WORD_COUNT, matchStart),
    [createElement("mark", {}, matchText.trimEnd()), matchText.slice(matchText.trimEnd().length)],
    joinWords(matchEnd, matchEnd + CONTEXT_WORD_COUNT).trimEnd(),
    matchEnd + CONTEXT_WORD_COUNT < words.length && "\u00a0…",
  );
}

/**
 * Return whether a hit is a text match or a good acoustic match, and resembles no irrelevant hit.
 * @param {object} hit A hit from the API.
 */
export const isGoodMatch = (hit) => (hit.is_good || hit.found_by === "text") && !hit.is_like_wrong;

/** Return the label and the tooltip of a hit's score. */
function describeScore(hit) {
  if (hit.is_like_wrong)
    return ["like a wrong hit", "Nearly the same audio as a hit that you marked wrong"];
  if (hit.found_by === "text")
    return ["in transcript", "The score is the confidence of the matched words"];
  if (hit.is_good) return ["sounds alike", "A score of 0.5 or more is a good match"];
  return ["weak", "Score below 0.5. The hit may still be correct if the query is noisy or short."];
}

function createScoreElement(hit) {
  if (hit.score === undefined) return createElement("div.score");
  const [label, title] = describeScore(hit);
  return createElement(
    isGoodMatch(hit) ? "div.score.good" : "div.score",
    { title },
    createElement("b", {}, hit.score.toFixed(2)),
    createElement("span", {}, label),
  );
}
