// Display formats of counts, times, directories and links.

import { indexSummary } from "./api.js";

/**
 * Limit `value` to the range from `min` to `max`.
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/**
 * Format a count with its noun, such as "1,200 hits".
 * @param {number} count
 * @param {string} noun Singular form.
 */
export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Format a time as M:SS or H:MM:SS, rounded down.
 * @param {number} seconds
 * @param {number} [fractionDigits] Decimal places of the seconds.
 */
export function formatTimestamp(seconds, fractionDigits = 0) {
  const scale = 10 ** fractionDigits;
  const truncatedSeconds = Math.floor(seconds * scale + 1e-6) / scale;
  const minutes = Math.floor(truncatedSeconds / 60);
  const secondsText = (truncatedSeconds - minutes * 60)
    .toFixed(fractionDigits)
    .padStart(fractionDigits ? fractionDigits + 3 : 2, "0");
  const hours = Math.floor(minutes / 60);
  return hours
    ? `${hours}:${String(minutes % 60).padStart(2, "0")}:${secondsText}`
    : `${minutes}:${secondsText}`;
}

/**
 * Format a duration in seconds, minutes or hours, depending on its magnitude.
 * @param {number} seconds
 */
export function formatDuration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/**
 * Return a recording's directory, relative to the common root of all recordings.
 * @param {{folder: string}} recording
 */
export function getRelativeDirectory({ folder: directory }) {
  const { root = "" } = indexSummary;
  return directory.startsWith(root)
    ? directory.slice(root.length).replace(/^[/\\]/, "")
    : directory;
}

/**
 * Return the URL fragment that opens a recording.
 * @param {{id: string}} recording
 * @param {{start?: number, end?: number, channel?: number}} [hit] Initial selection, in seconds.
 */
export function getRecordingUrl(recording, { start, end, channel } = {}) {
  return `#recording/${recording.id}${end ? `/${start}/${end}/${channel}` : ""}`;
}
