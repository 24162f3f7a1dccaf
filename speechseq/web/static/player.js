// Gapless playback of audio chunks. Starting a playback stops the previous one.

import { SAMPLE_RATE } from "./audio-chunks.js";

const TARGET_PEAK = 0.9;
const RESUME_TIMEOUT_MS = 1500;
let audioContext;
let cancelCurrentPlayback;

/** Create or resume the AudioContext. Autoplay policies require a user gesture for this. */
export function resumeAudioContext() {
  audioContext ??= new AudioContext({ sampleRate: SAMPLE_RATE });
  return audioContext.resume();
}

/** Stop the current playback, if there is one. */
export const stopPlayback = () => cancelCurrentPlayback?.();

/**
 * Play a span of audio. Resolves when the playback ends or is stopped.
 * @param {object} options
 * @param {Function} options.loadChunkAt Returns a promise of the chunk that contains a given time.
 * @param {number} options.start Start time, in seconds.
 * @param {number} options.end End time, in seconds.
 * @param {(time: number) => void} options.onTimeUpdate Called on each animation frame.
 * @param {Function} [options.getPeak] Returns the amplitude of a given chunk that is normalized to
 *   `TARGET_PEAK`. The default is the chunk's own peak.
 */
export async function playAudio({
  loadChunkAt,
  start,
  end,
  onTimeUpdate,
  getPeak = (chunk) => chunk.peak,
}) {
  stopPlayback();
  const scheduledSources = [];
  const cancellation = Promise.withResolvers();
  let isStopped = false;
  const cancelPlayback = () => {
    isStopped = true;
    scheduledSources.splice(0).forEach(({ node }) => node.stop());
    cancellation.resolve();
  };
  cancelCurrentPlayback = cancelPlayback;
  const reportTime = () => {
    if (isStopped) return;
    const now = audioContext.currentTime;
    const source = scheduledSources.findLast(({ contextTime }) => contextTime <= now);
    if (source)
      onTimeUpdate(source.mediaTime + Math.min(now - source.contextTime, source.duration));
    requestAnimationFrame(reportTime);
  };
  try {
    await Promise.race([
      resumeAudioContext(),
      new Promise((resolve) => setTimeout(resolve, RESUME_TIMEOUT_MS)),
    ]);
    if (audioContext.state !== "running")
      throw new Error("The browser blocked autoplay. Press play.");
    requestAnimationFrame(reportTime);
    let mediaTime = start; // Position in the recording.
    let contextTime = 0; // The corresponding time of the AudioContext.
    while (end - mediaTime > 1 / SAMPLE_RATE) {
      const chunk = await Promise.race([loadChunkAt(mediaTime), cancellation.promise]);
      if (isStopped) return;
      const sourceEnd = Math.min(end, chunk.end);
      const node = createSourceNode(
        chunk,
        mediaTime,
        sourceEnd,
        TARGET_PEAK / (getPeak(chunk) || 1),
      );
      const ended = new Promise((resolve) => (node.onended = resolve));
      const { duration } = node.buffer;
      contextTime = Math.max(contextTime, audioContext.currentTime);
      node.start(contextTime);
      scheduledSources.push({ node, ended, contextTime, mediaTime, duration });
      mediaTime = sourceEnd;
      contextTime += duration;
      // Schedule at most one chunk ahead.
      if (scheduledSources.length > 1)
        await scheduledSources[0].ended.then(() => scheduledSources.shift());
      if (isStopped) return;
    }
    await scheduledSources.at(-1)?.ended;
    if (!isStopped) onTimeUpdate(end);
  } finally {
    cancelPlayback();
  }
}

/** Create a node for part of `chunk`. Even channels are mixed to the left, odd to the right. */
function createSourceNode(chunk, start, end, gain) {
  const offset = Math.round((start - chunk.start) * SAMPLE_RATE);
  const sampleCount = Math.max(1, Math.round((end - chunk.start) * SAMPLE_RATE) - offset);
  const buffer = audioContext.createBuffer(
    Math.min(2, chunk.channels.length),
    sampleCount,
    SAMPLE_RATE,
  );
  chunk.channels.forEach((samples, channelIndex) => {
    const output = buffer.getChannelData(channelIndex % 2);
    samples
      .subarray(offset, offset + sampleCount)
      .forEach((sample, i) => (output[i] += sample * gain));
  });
  const node = new AudioBufferSourceNode(audioContext, { buffer });
  node.connect(audioContext.destination);
  return node;
}
