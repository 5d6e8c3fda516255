// Recording from the microphone.

import { UserFacingError } from "./server.js";

const MAX_SECONDS = 60;
// The browser's voice processing would be cloned along with the voice.
const RAW_AUDIO_CONSTRAINTS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };

// Returns a `stop` function, and `audioBlob`, a promise of the recording.
export async function startRecording() {
  if (!navigator.mediaDevices) {
    throw new UserFacingError("A browser allows recording only on localhost or over HTTPS. Upload a file instead.");
  }
  const stream = await navigator.mediaDevices.getUserMedia({ audio: RAW_AUDIO_CONSTRAINTS }).catch(() => {
    throw new UserFacingError(
      "No microphone can be used. Allow it in your browser's settings, or upload a file instead.",
    );
  });
  const recorder = new MediaRecorder(stream);
  const stop = () => recorder.stop();
  const timer = setTimeout(stop, MAX_SECONDS * 1000);
  const audioBlob = new Promise((resolve) => {
    recorder.ondataavailable = (event) => {
      clearTimeout(timer);
      stream.getTracks().forEach((track) => track.stop());
      resolve(event.data);
    };
  });
  recorder.start();
  return { stop, audioBlob };
}
