// Empty states: the messages that the search view shows when it has no hits.

import { indexSummary } from "./api.js";
import {
  createButton,
  createCommandBlock,
  createElement,
  createEmptyState,
  createIcon,
  createParagraph,
} from "./dom.js";
import { formatCount } from "./format.js";

/**
 * Create a code block with the `speechseq index` command for the served index.
 * @param {...string} options Additional command-line options.
 */
export const createIndexCommand = (...options) =>
  createCommandBlock(
    ["speechseq index RECORDINGS -i", indexSummary.quoted_path ?? "INDEX", ...options].join(" "),
  );

/**
 * Create the message for a search that returned no hits.
 * @param {{text?: string}} query
 * @param {string[]} warnings The `notes` of the search response.
 */
export function createNoHitsState(query, warnings) {
  const { recordings: recordingCount, transcripts: transcriptCount } = indexSummary;
  if (!recordingCount) return createEmptyIndexState();
  if (query.text) {
    const coverage = `${transcriptCount} of ${formatCount(recordingCount, "recording")} have a transcript. `;
    return createEmptyState(
      "text",
      "No transcript contains this text",
      createParagraph(
        transcriptCount < recordingCount && coverage,
        "It may be spelled differently or misrecognized. Say it into the microphone to search by its sound.",
      ),
    );
  }
  return warnings.some((warning) => warning.endsWith("holds no speech"))
    ? createEmptyState(
        "microphone",
        "No speech was detected",
        createParagraph(
          "Play the query to check it, then try again a little louder or with another span.",
        ),
      )
    : createEmptyState(
        "search",
        "No hits",
        createParagraph("Nothing in the index sounds like this."),
      );
}

const clickRecordButton = () => document.querySelector("#record-button").click();

/** Create the message for a text search in an index that has no transcripts. */
export function createNoTranscriptsState() {
  if (indexSummary.recordings === 0) return createEmptyIndexState();
  return createEmptyState(
    "text",
    "This index has no transcripts yet",
    createParagraph(
      "Text search needs transcripts. Import your own with --transcripts, or transcribe the recordings:",
    ),
    createIndexCommand("--transcribe"),
    createParagraph("Searching by sound works now, in any language."),
    createButton(".primary", "microphone", "Say it instead", clickRecordButton),
  );
}

/** Create the message for an index that has no recordings. */
export function createEmptyIndexState() {
  return createEmptyState(
    "waveform",
    "This index is empty",
    createParagraph("Add recordings to it. The server can keep running."),
    createIndexCommand(),
  );
}

const createMethodCard = (iconName, title, description, onclick) =>
  createElement(
    "button.card.query-method",
    { type: "button", onclick },
    createIcon(iconName),
    createElement("b", {}, title),
    createElement("span", {}, description),
  );

/** Create the start screen, with one card for each query method. */
export function createWelcomeState() {
  if (indexSummary.recordings === 0) return createEmptyIndexState();
  const openFilePicker = () => document.querySelector("#file-input").click();
  const openRecordings = () => (location.hash = "#recordings");
  const focusTextInput = () => document.querySelector("#query-text").focus();
  const textSearchDescription =
    indexSummary.transcripts !== 0
      ? "Finds it in the transcripts, then by its sound."
      : "Needs transcripts, which this index lacks.";
  return createElement(
    "div.welcome",
    {},
    createElement("h1", {}, "Find where it is said"),
    createParagraph(
      "Give an example of a word or phrase, in any language, and hear each place that sounds like it.",
    ),
    createElement(
      "div.query-methods",
      {},
      createMethodCard(
        "microphone",
        "Say it",
        "Record the word with your microphone.",
        clickRecordButton,
      ),
      createMethodCard(
        "upload",
        "Drop a clip",
        "Any audio or video file of up to a minute.",
        openFilePicker,
      ),
      createMethodCard(
        "waveform",
        "Select it",
        "Open a recording and drag over its waveform.",
        openRecordings,
      ),
      createMethodCard("text", "Type it", textSearchDescription, focusTextInput),
    ),
  );
}
