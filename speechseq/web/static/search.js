// The search view. It is a singleton, so its results persist while another view is shown.

import {
  fetchJson,
  flushJudgments,
  indexSummary,
  refreshIndexSummary,
  saveJudgment,
  sendRequest,
} from "./api.js";
import { showChoiceDialog } from "./dialog.js";
import {
  createButton,
  createElement,
  createErrorState,
  createIcon,
  createSkeleton,
  formatSentence,
  hideToast,
  setChildren,
  showToast,
} from "./dom.js";
import { formatCount, formatTimestamp, getRelativeDirectory } from "./format.js";
import { isGoodMatch } from "./hit.js";
import { HitList } from "./hits.js";
import { resumeAudioContext, stopPlayback } from "./player.js";
import { QueryCard } from "./query.js";
import { createNoHitsState, createNoTranscriptsState, createWelcomeState } from "./states.js";
import { renameTerm } from "./terms.js";

const PAGE_SIZE = 20;
const QUERY_CONTEXT_S = 1.5;
const MAX_TERM_LENGTH = 200;
const QUERY_STORAGE_KEY = "lastQuery";
const queryContainer = createElement("div");
const resultsContainer = createElement("div");
let query, queryCard, hitList, abortController;
let isStale = false; // True if another view changed judgments after the hits were fetched.

export const searchView = {
  element: createElement("div.search-view", {}, queryContainer, resultsContainer),
  get keyboardShortcuts() {
    return { ...hitList?.keyboardShortcuts, a: () => queryCard?.feedbackButton.click() };
  },
  onMount() {
    renderWelcomeIfIdle();
    if (query && isStale) runSearch({ top: query.top, autoplay: false });
    hitList?.processLoadQueue();
    hitList?.focusSelectedRow();
    queryCard?.refreshJudgments();
  },
};

function renderWelcomeIfIdle() {
  if (!query && !abortController) setChildren(resultsContainer, createWelcomeState());
}

addEventListener("summarychange", renderWelcomeIfIdle);

/**
 * Repeat the search when the view is next shown, because another view changed judgments.
 * @param {string} [term] Previous name of a renamed term.
 * @param {string} [newTerm] Its new name, which the current query adopts if it uses `term`.
 */
export function invalidateHits(term, newTerm) {
  isStale = true;
  if (!newTerm || !query || query.term.normalize().toLowerCase() !== term.toLowerCase()) return;
  query.term = newTerm;
  saveQuery();
  renderQueryCard();
}

/** Save the query without its clip, which the server keeps until it stops. */
const saveQuery = () =>
  sessionStorage.setItem(QUERY_STORAGE_KEY, JSON.stringify(query && { ...query, blob: undefined }));

/** Restore this tab's last query after a reload. It runs when the search view is shown. */
export function restoreQuery() {
  const savedQuery = JSON.parse(sessionStorage.getItem(QUERY_STORAGE_KEY));
  if (!savedQuery || savedQuery.indexPath !== indexSummary.path) return;
  query = savedQuery;
  isStale = true;
  document.querySelector("#query-text").value = query.text ?? "";
  setChildren(resultsContainer, createSkeleton("Searching"));
  renderQueryCard();
}

/**
 * Start a text search.
 * @param {string} text The word or phrase, which is also the query's term.
 */
export const searchByText = (text) => submitQuery(async () => ({ text, term: text }));

/**
 * Start a search that uses only stored relevance judgments.
 * @param {string} term The term whose judgments are used.
 */
export const searchByJudgments = (term) => submitQuery(async () => ({ term, useJudgments: true }));

/**
 * Start a search whose example is a span of an indexed recording.
 * @param {object} recording A recording from the API.
 * @param {number[]} span [start, end], in seconds.
 * @param {number} channel
 * @param {string} [text] Transcript of the span, used as the query's term.
 */
export function searchBySpan(recording, span, channel, text) {
  const label = `${recording.name} at ${formatTimestamp(span[0], 1)}`;
  const contextSpan = [
    Math.max(0, span[0] - QUERY_CONTEXT_S),
    Math.min(recording.duration, span[1] + QUERY_CONTEXT_S),
  ];
  const audio = { source: recording.id, channel, span, contextSpan };
  // Recordings in different directories can have the same name.
  const term = text
    ? text.slice(0, MAX_TERM_LENGTH)
    : [getRelativeDirectory(recording), label].filter(Boolean).join("/").slice(-MAX_TERM_LENGTH);
  return submitQuery(async () => ({ audio, label, term }));
}

/**
 * Upload a clip and start a search with it as the example.
 * @param {Blob} blob Encoded audio or video.
 * @param {string} label Display name of the clip.
 * @param {string} [term] If omitted, the server derives the term from `label`.
 */
export function searchByClip(blob, label, term) {
  return submitQuery(async (signal) => {
    await validateClip(blob, label);
    const clip = await uploadClip(blob, label, signal);
    return {
      audio: { source: clip.id, channel: clip.channel, contextSpan: [0, clip.duration] },
      label,
      term: term ?? clip.term,
      blob,
      clipDigest: clip.digest,
    };
  });
}

const createValidationError = (message) => Object.assign(new Error(message), { status: 422 });

async function validateClip(blob, label) {
  if (blob.size > indexSummary.max_upload_bytes) {
    const limit = `${indexSummary.max_upload_bytes / 1e6} MB`;
    throw createValidationError(
      `${label}: is over ${limit}; index it, open it under Recordings and select a span`,
    );
  }
  try {
    await blob.slice(0, 1).arrayBuffer();
  } catch {
    throw createValidationError(
      `${label}: cannot be read; drop one audio or video file, not a directory`,
    );
  }
}

const uploadClip = (body, name, signal) =>
  fetchJson("clips", { method: "POST", query: { name }, body, signal });

/** Upload the clip again if the server has restarted or evicted it. */
async function restoreClip({ blob, label, audio }, signal) {
  const probe = sendRequest(`sound/${audio.source}`, { query: { start: 0, end: 0.01 }, signal });
  if ((await probe.catch((error) => error)).status !== 404) return;
  // If the file can no longer be read, the search reports the missing clip.
  const clip = await uploadClip(blob, label, signal).catch(() => null);
  if (!clip || signal.aborted) return;
  audio.source = clip.id;
  renderQueryCard();
}

/** Abort the previous request, enter the loading state, and return the new abort signal. */
function beginRequest(keepHits = false) {
  abortController?.abort();
  hideToast();
  stopPlayback();
  resumeAudioContext();
  if (!keepHits) {
    hitList = null;
    setChildren(resultsContainer, createSkeleton("Searching"));
  }
  abortController = new AbortController();
  return abortController.signal;
}

/** Replace the current query with the result of `buildQuery(signal)`, and run it. */
async function submitQuery(buildQuery) {
  const signal = beginRequest();
  query = queryCard = null;
  saveQuery();
  setChildren(queryContainer);
  location.hash = "#search";
  scrollTo(0, 0);
  try {
    const newQuery = await buildQuery(signal);
    if (signal.aborted) return;
    query = { ...newQuery, indexPath: indexSummary.path };
  } catch (error) {
    if (!signal.aborted)
      renderError("This clip cannot be used as a query", error, () => submitQuery(buildQuery));
    return;
  }
  if (!query.text) document.querySelector("#query-text").value = "";
  renderQueryCard();
  runSearch({ isNewQuery: true });
}

function renderQueryCard() {
  queryCard = new QueryCard(query, {
    onSpanChange(span) {
      query.audio.span = span;
      runSearch();
    },
    onFeedbackSearch() {
      query.useJudgments = true;
      runSearch();
    },
    onRename: renameQueryTerm,
  });
  setChildren(queryContainer, queryCard.element);
}

/** Fetch and render the `top` hits of the current query. `autoplay` plays hit `initialIndex`. */
async function runSearch({
  top = PAGE_SIZE,
  initialIndex = 0,
  autoplay = true,
  isNewQuery = false,
} = {}) {
  const signal = beginRequest(top > PAGE_SIZE || !autoplay);
  isStale = false;
  saveQuery();
  const { text, audio, term, useJudgments = false } = query;
  try {
    await flushJudgments();
    if (query?.blob && !isNewQuery) await restoreClip(query, signal);
    const examples = audio
      ? [{ source: audio.source, at: audio.span, channel: audio.span && audio.channel }]
      : [];
    const json = { text, examples, term, from_marks: useJudgments, top };
    const results = await fetchJson("search", { method: "POST", json, signal });
    if (!indexSummary.recordings || (text && !indexSummary.transcripts))
      await refreshIndexSummary();
    if (signal.aborted) return;
    query.top = top;
    saveQuery();
    if (!queryCard.element.parentNode) renderQueryCard();
    renderResults(results, initialIndex, autoplay && resultsContainer.isConnected);
  } catch (error) {
    if (signal.aborted) return;
    hitList = null;
    if (text && error.status === 409) {
      await refreshIndexSummary().catch(() => {});
      if (signal.aborted) return;
      setChildren(queryContainer);
      setChildren(resultsContainer, createNoTranscriptsState());
    } else {
      renderError("The search failed", error, () => runSearch());
    }
  }
}

/** Show `error` instead of the results. An invalid query (status 422) has no retry button. */
function renderError(title, error, onRetry) {
  setChildren(resultsContainer, createErrorState(title, error, error.status !== 422 && onRetry));
}

/** Move the query's judgments to `newTerm`, or leave them. Resolves to false on cancellation. */
async function moveJudgments({ term, hasPriorJudgments }, newTerm) {
  await flushJudgments();
  const judgments = await fetchJson("marks", { query: { term } });
  if (!judgments.length) return true;
  if (!hasPriorJudgments) return renameTerm(term, newTerm);
  const choice = await showChoiceDialog(
    `Rename “${term}” to “${newTerm}”?`,
    `This term existed before the current query, and has ${formatCount(judgments.length, "mark")}.`,
    { rename: "Rename", keep: "Keep marks under the old name" },
  );
  return choice === "rename" ? renameTerm(term, newTerm) : choice === "keep";
}

async function renameQueryTerm(newTerm) {
  const targetQuery = query;
  if (newTerm === targetQuery.term) return;
  try {
    const priorJudgments = await fetchJson("marks", { query: { term: newTerm } });
    if (!(await moveJudgments(targetQuery, newTerm))) return;
    Object.assign(targetQuery, { term: newTerm, hasPriorJudgments: priorJudgments.length > 0 });
  } catch (error) {
    return showToast(`The term was not renamed: ${error.message}`);
  }
  if (query !== targetQuery) return;
  queryCard.refreshJudgments();
  runSearch({ top: query.top, autoplay: false });
}

/** Return the heading of the results. Hits judged irrelevant are not counted. */
function describeHits(hits) {
  const countedHits = hits.filter((hit) => hit.is_right !== false);
  const goodCount = countedHits.filter(isGoodMatch).length;
  if (!countedHits.length) return "Every hit is marked wrong.";
  if (goodCount) return `${formatCount(countedHits.length, "hit")}, ${goodCount} good`;
  return countedHits.some((hit) => hit.is_right)
    ? formatCount(countedHits.length, "hit")
    : "No good match. These are the most similar hits.";
}

function createShortcutHint() {
  const createKey = (label) => createElement("kbd", {}, label);
  return createElement(
    "span.shortcut-hint",
    {},
    [createKey("↓"), createKey("↑"), " step "],
    [createKey("Y"), " right "],
    [createKey("N"), " wrong "],
    [createKey("Enter"), " open"],
  );
}

function loadMoreHits({ currentTarget }) {
  currentTarget.disabled = true;
  runSearch({ top: Math.min(indexSummary.max_hits, 2 * query.top), initialIndex: query.top });
}

function renderResults({ hits, has_more: hasMore, notes: warnings }, initialIndex, autoplay) {
  const sourceQuery = query;
  const countLabel = createElement("span", {}, describeHits(hits));
  const onJudgmentSaved = () => {
    setChildren(countLabel, describeHits(hits));
    queryCard?.refreshJudgments();
  };
  const saveHitJudgment = (hit, isRelevant) =>
    saveJudgment(sourceQuery.term, hit, isRelevant, sourceQuery.clipDigest);
  hitList = new HitList(hits, saveHitJudgment, onJudgmentSaved);
  const heading = createElement(
    "h2",
    { role: "status" },
    countLabel,
    query.useJudgments && createElement("small", {}, "from marks"),
  );
  setChildren(
    resultsContainer,
    warnings.map((warning) =>
      createElement("p.warning", {}, createIcon("alert"), formatSentence(warning)),
    ),
    hits.length
      ? [createElement("div.list-header", {}, heading, createShortcutHint()), hitList.element]
      : createNoHitsState(query, warnings),
    hasMore &&
      query.top < indexSummary.max_hits &&
      createButton(".load-more", "plus", "More hits", loadMoreHits),
  );
  const unjudgedIndex = hits.findIndex(
    (hit, index) => index >= initialIndex && hit.is_right === null,
  );
  hitList.startLoading(
    query.useJudgments && unjudgedIndex > 0 ? unjudgedIndex : initialIndex,
    autoplay,
  );
}
