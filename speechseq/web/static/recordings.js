// The view that lists the indexed recordings.

import { fetchJson, indexSummary, refreshIndexSummary } from "./api.js";
import {
  createButton,
  createElement,
  createEmptyState,
  createIcon,
  createParagraph,
  loadContent,
  showToast,
} from "./dom.js";
import { formatCount, formatTimestamp, getRecordingUrl, getRelativeDirectory } from "./format.js";
import { createEmptyIndexState } from "./states.js";

const FILTER_DEBOUNCE_MS = 150;
const MISSING_FILE_HINT =
  "If it was moved, index its new directory. If its disk is unplugged, plug it in.";
let filterText = ""; // Persists across navigation.

const fetchPage = (offset) => fetchJson("recordings", { query: { named: filterText, offset } });

/** Create the paginated list of recordings, with a filter on name and directory. */
export function createRecordingsView() {
  const listContainer = createElement("div");
  const heading = createElement("h2", { role: "status" }, "Recordings");
  const filterInput = createElement("input", {
    type: "search",
    value: filterText,
    maxLength: 200,
    placeholder: "Filter by name or directory",
    ariaLabel: "Filter by name or directory",
  });
  const reloadList = () =>
    loadContent(listContainer, "the recordings", async (isCurrent) => {
      const { total, recordings } = await fetchPage(0);
      if (isCurrent()) heading.textContent = formatCount(total, "recording");
      if (!total) {
        await refreshIndexSummary();
        return indexSummary.recordings ? createNoMatchState() : createEmptyIndexState();
      }
      const list = createElement("ul.card.link-list", {}, recordings.map(createRecordingRow));
      return [list, total > recordings.length && createLoadMoreButton(list)];
    });
  let debounceTimer;
  filterInput.oninput = () => {
    filterText = filterInput.value;
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(reloadList, FILTER_DEBOUNCE_MS);
  };
  reloadList();
  const header = createElement("div.list-header", {}, heading, filterInput);
  return { element: createElement("div", {}, header, listContainer) };
}

const createNoMatchState = () =>
  createEmptyState(
    "search",
    "No recording matches the filter",
    createParagraph("Try part of a file name or directory name."),
  );

function createLoadMoreButton(list) {
  const button = createButton(".load-more", "plus", "More recordings", async () => {
    button.disabled = true;
    await fetchPage(list.children.length).then(
      ({ total, recordings }) => {
        list.append(...recordings.map(createRecordingRow));
        button.hidden = list.children.length >= total;
      },
      (error) => showToast(error.message),
    );
    button.disabled = false;
  });
  return button;
}

function createRecordingRow(recording) {
  const { name, damage, duration } = recording;
  const link = createElement(
    "a",
    { href: getRecordingUrl(recording), title: recording.folder },
    createIcon("waveform"),
    createElement("span.name", {}, name),
    createElement("span.directory", {}, getRelativeDirectory(recording)),
    recording.is_missing &&
      createElement("span.tag.missing", { title: MISSING_FILE_HINT }, "missing"),
    damage && createElement("span.tag", { title: damage }, "damaged"),
    createElement("time", {}, formatTimestamp(duration)),
  );
  return createElement("li", {}, link);
}
