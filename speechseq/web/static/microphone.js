// Microphone capture. The server decodes whichever format the browser records.

const LEVEL_INTERVAL_MS = 50;
const ERROR_MESSAGES = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this page in the browser's address bar.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

/**
 * Start recording from the microphone.
 * @param {number} maxSeconds Duration after which the capture stops automatically.
 * @param {(level: number, elapsedSeconds: number) => void} onLevel Receives the peak amplitude
 *   every `LEVEL_INTERVAL_MS`.
 * @returns {Promise<{stop: () => void, result: Promise<Blob>}>} `result` is the encoded audio.
 */
export async function startCapture(maxSeconds, onLevel) {
  if (!navigator.mediaDevices) {
    throw new Error(
      "Browsers allow the microphone only on localhost or over HTTPS. Choose a clip instead.",
    );
  }
  // Voice processing would clip the low-energy onset and offset of a word.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(ERROR_MESSAGES[error.name] ?? `The microphone failed: ${error.message}`);
  });
  const audioContext = new AudioContext();
  const analyser = new AnalyserNode(audioContext);
  audioContext.createMediaStreamSource(stream).connect(analyser);
  const recorder = new MediaRecorder(stream);
  const samples = new Float32Array(analyser.fftSize);
  const startTimeMs = performance.now();
  const levelTimer = setInterval(() => {
    const elapsedSeconds = (performance.now() - startTimeMs) / 1000;
    analyser.getFloatTimeDomainData(samples);
    onLevel(Math.max(...samples, 0), elapsedSeconds);
    if (elapsedSeconds >= maxSeconds) recorder.stop();
  }, LEVEL_INTERVAL_MS);
  const result = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => {
      clearInterval(levelTimer);
      stream.getTracks().forEach((track) => track.stop());
      audioContext.close();
      resolve(data);
    };
  });
  recorder.start();
  return { stop: () => recorder.stop(), result };
}
