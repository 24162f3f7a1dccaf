// Fetching and caching decoded audio. Times are in seconds.

import { sendRequest } from "./api.js";

export const SAMPLE_RATE = 16000;
const WAV_HEADER_BYTES = 44;
const INT16_MAX = 32767;
const CHUNK_DURATION_S = 15;
const MAX_CACHED_CHUNKS = 24;

/** @typedef {{start: number, end: number, peak: number, channels: Float32Array[]}} AudioChunk */

/**
 * Fetch a span of audio at its original level. Gaps and times past the end are zero-filled.
 * @param {string} source ID of a recording or clip.
 * @param {number} start
 * @param {number} end
 * @param {number[]} channelNumbers
 * @returns {Promise<AudioChunk>}
 */
export async function fetchAudioChunk(source, start, end, channelNumbers) {
  const query = { start, end, channel: channelNumbers };
  const response = await sendRequest(`sound/${source}`, { query });
  const peak = Number(response.headers.get("X-Peak"));
  const interleaved = new Int16Array(await response.arrayBuffer(), WAV_HEADER_BYTES);
  const channelCount = channelNumbers.length;
  const channels = channelNumbers.map((_, channelIndex) => {
    const samples = new Float32Array(Math.ceil((end - start) * SAMPLE_RATE));
    const sampleCount = Math.min(samples.length, interleaved.length / channelCount);
    for (let i = 0; i < sampleCount; i++)
      samples[i] = (interleaved[i * channelCount + channelIndex] * peak) / INT16_MAX;
    return samples;
  });
  return { start, end, peak, channels };
}

const getChunkStart = (time) => Math.floor(time / CHUNK_DURATION_S) * CHUNK_DURATION_S;

/** A least-recently-used cache of fixed-duration chunks of one recording. */
export class AudioChunkCache {
  #entries = new Map();
  /** Maximum amplitude of all chunks loaded so far. */
  peak = 0;

  /** @param {object} recording Response of `GET /api/recordings/ID`. */
  constructor(recording) {
    this.recording = recording;
    this.channelNumbers = recording.channels.map(({ channel }) => channel);
  }

  /** Return a promise of the chunk that contains `time`, fetching it on a cache miss. */
  loadChunkAt(time) {
    const start = getChunkStart(time);
    const entry = this.#entries.get(start) ?? this.#fetchEntry(start);
    this.#entries.delete(start);
    this.#entries.set(start, entry);
    if (this.#entries.size > MAX_CACHED_CHUNKS)
      this.#entries.delete(this.#entries.keys().next().value);
    return entry.promise;
  }

  /** Yield the start time of each chunk that overlaps the span from `start` to `end`. */
  *iterateChunkStarts(start, end) {
    for (let time = getChunkStart(start); time < end; time += CHUNK_DURATION_S) yield time;
  }

  /** Return the chunks from `start` to `end`, with undefined for each that is not loaded. */
  getCachedChunks(start, end) {
    return [...this.iterateChunkStarts(start, end)].map((time) => this.#entries.get(time)?.chunk);
  }

  #fetchEntry(start) {
    const entry = {};
    const end = start + CHUNK_DURATION_S;
    entry.promise = fetchAudioChunk(this.recording.id, start, end, this.channelNumbers).then(
      (chunk) => {
        this.peak = Math.max(this.peak, chunk.peak);
        entry.chunk = chunk;
        return chunk;
      },
      (error) => {
        this.#entries.delete(start);
        throw error;
      },
    );
    return entry;
  }
}
