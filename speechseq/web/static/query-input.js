// The query form: text, microphone, file picker and drag-and-drop input.

import { setIcon, showToast } from "./dom.js";
import { formatTimestamp } from "./format.js";
import { startCapture } from "./microphone.js";
import { stopPlayback } from "./player.js";
import { searchByClip, searchByText } from "./search.js";

const MAX_CAPTURE_S = 30;
const queryForm = document.querySelector("#query-form");
const textInput = document.querySelector("#query-text");
const microphoneStatus = document.querySelector("#microphone-status");
const recordButton = document.querySelector("#record-button");
const fileInput = document.querySelector("#file-input");
const dropOverlay = document.querySelector("#drop-overlay");
let activeCapture;

/** Keyboard shortcuts of the query form, which apply in every view. */
export const queryInputShortcuts = {
  "/": () => textInput.select(),
  m: ({ repeat }) => repeat || toggleMicrophone(),
};

/** Stop the microphone capture, if there is one, without starting a search. */
export function discardCapture() {
  if (activeCapture) activeCapture.isDiscarded = true;
  activeCapture?.stop?.();
}

/** Register the event handlers of the query form and of file drops. */
export function initializeQueryInput() {
  queryForm.onsubmit = (event) => {
    event.preventDefault();
    if (textInput.value.trim()) searchByText(textInput.value.trim());
  };
  recordButton.onclick = toggleMicrophone;
  document.querySelector("#upload-button").onclick = () => fileInput.click();
  fileInput.onchange = () => {
    searchByFirstFile([...fileInput.files]);
    fileInput.value = "";
  };
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragenter", (event) => (dropOverlay.hidden = !hasFiles(event)));
  dropOverlay.ondragleave = () => (dropOverlay.hidden = true);
  addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    dropOverlay.hidden = true;
    searchByFirstFile([...event.dataTransfer.files]);
  });
}

function searchByFirstFile([file, ...ignoredFiles]) {
  if (file) searchByClip(file, file.name);
  if (ignoredFiles.length) showToast(`A query is one clip: only ${file.name} was used`);
}

async function toggleMicrophone() {
  if (activeCapture) return activeCapture.stop?.();
  activeCapture = {};
  stopPlayback();
  try {
    Object.assign(activeCapture, await startCapture(MAX_CAPTURE_S, renderLevel));
    if (activeCapture.isDiscarded) activeCapture.stop();
    renderCaptureState(true);
    const blob = await activeCapture.result;
    const timestamp = new Date().toLocaleString("sv"); // The Swedish locale follows ISO 8601.
    if (!activeCapture.isDiscarded) searchByClip(blob, "Microphone", `spoken ${timestamp}`);
  } catch (error) {
    showToast(error.message);
  }
  activeCapture = null;
  renderCaptureState(false);
}

function renderLevel(level, elapsedSeconds) {
  microphoneStatus.querySelector("meter").value = Math.sqrt(level);
  microphoneStatus.querySelector("time").textContent = formatTimestamp(elapsedSeconds, 1);
}

function renderCaptureState(isCapturing) {
  renderLevel(0, 0);
  microphoneStatus.hidden = !isCapturing;
  textInput.parentElement.hidden = isCapturing;
  recordButton.ariaPressed = isCapturing;
  recordButton.querySelector("span").textContent = isCapturing ? "Stop and search" : "Record";
  setIcon(recordButton, isCapturing ? "stop" : "microphone");
  if (isCapturing) recordButton.focus();
}
