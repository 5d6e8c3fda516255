// The user's reference recording and its transcript.

import { getElement, loadSessionValue, saveSessionValue, showMessage } from "./elements.js";
import { startRecording } from "./microphone.js";
import * as server from "./server.js";

export class Reference {
  maxBytes = Infinity;
  // The upload `key` and the `name` persist across reloads. `audioBlob` allows a re-upload after a server restart.
  #key = loadSessionValue("reference-key");
  #name = loadSessionValue("reference-name") ?? "";
  #audioBlob = null;
  #recorder = null;
  #pendingUpload = Promise.resolve();

  constructor() {
    getElement("reference-name").textContent = this.#name;
    showMessage(getElement("reference-notice"), loadSessionValue("reference-notice") ?? "");
    getElement("upload").onclick = () => getElement("file").click();
    getElement("file").onchange = () => this.#handleFileSelection();
    getElement("record").onclick = () => (this.#recorder ? this.#recorder.stop() : this.#recordMicrophone());
  }

  get name() {
    return this.#name;
  }

  // Waits for a pending recording or upload.
  async waitForUpload() {
    this.#recorder?.stop();
    await this.#pendingUpload;
    if (!this.#key) {
      throw new server.UserFacingError("Upload or record a few seconds of a voice first.");
    }
  }

  // Calls `callback` with the upload key. If the key has expired, uploads the audio again and retries.
  async callWithKey(callback, signal) {
    try {
      return await callback(this.#key);
    } catch (error) {
      if (error.status !== server.HTTP_GONE || !this.#audioBlob) {
        throw error;
      }
      this.#storeRecording(await server.uploadReference(this.#audioBlob, signal), this.#audioBlob, this.#name);
      return callback(this.#key);
    }
  }

  // Fills the transcript field with the server's transcription.
  async transcribeRecording(language, signal) {
    const transcription = await this.callWithKey(
      (reference) => server.transcribeReference({ reference, language }, signal),
      signal,
    );
    if (transcription.excerpt) {
      const excerpt = new Blob([server.decodeBase64(transcription.excerpt)], { type: "audio/wav" });
      this.#storeRecording(await server.uploadReference(excerpt, signal), excerpt, this.#name);
      this.#showNotice(
        `The recording is too long for this model, so it was cut to ${transcription.seconds.toFixed(1)} s. ` +
          "The player and the words below are of that part.",
      );
    }
    if (!getElement("transcript").value.trim()) {
      setTranscript(transcription.text);
    }
  }

  // Returns the transcript, and marks it as used so that it is cleared when the recording is replaced.
  commitTranscript() {
    const transcript = getElement("transcript").value;
    saveSessionValue("used-transcript", transcript);
    return transcript;
  }

  #handleFileSelection() {
    const [file] = getElement("file").files;
    getElement("file").value = ""; // or selecting the same file again would fire no change event
    if (file) {
      this.#replaceRecording(async () => file, file.name);
    }
  }

  #recordMicrophone() {
    this.#replaceRecording(async () => {
      this.#recorder = await startRecording();
      getElement("record").textContent = "Finish recording";
      getElement("record").disabled = false;
      getElement("reference-name").textContent = "Recording…";
      const audioBlob = await this.#recorder.audioBlob;
      this.#recorder = null;
      getElement("record").textContent = "Record";
      getElement("record").disabled = true;
      return audioBlob;
    }, "microphone");
  }

  #replaceRecording(getAudioBlob, name) {
    getElement("upload").disabled = true;
    getElement("record").disabled = true;
    showMessage(getElement("reference-message"), "");
    this.#pendingUpload = getAudioBlob()
      .then((audioBlob) => this.#uploadRecording(audioBlob, name))
      .catch((error) => showMessage(getElement("reference-message"), error.message))
      .finally(() => {
        getElement("reference-name").textContent = this.#name;
        getElement("upload").disabled = false;
        getElement("record").disabled = false;
      });
  }

  async #uploadRecording(audioBlob, name) {
    if (audioBlob.size > this.maxBytes) {
      throw new server.UserFacingError(
        `This file is over the limit of ${this.maxBytes / 1e6} MB. A few seconds of the voice are enough.`,
      );
    }
    getElement("reference-name").textContent = "Uploading…";
    this.#storeRecording(await server.uploadReference(audioBlob), audioBlob, name);
    this.#showNotice("");
    if (getElement("transcript").value === loadSessionValue("used-transcript")) {
      setTranscript("");
    }
  }

  #storeRecording(key, audioBlob, name) {
    this.#key = key;
    this.#audioBlob = audioBlob;
    this.#name = name;
    saveSessionValue("reference-key", key);
    saveSessionValue("reference-name", name);
    const player = getElement("reference-player");
    URL.revokeObjectURL(player.src);
    player.src = URL.createObjectURL(audioBlob);
    player.hidden = false;
  }

  #showNotice(text) {
    showMessage(getElement("reference-notice"), text);
    saveSessionValue("reference-notice", text);
  }
}

function setTranscript(transcript) {
  getElement("transcript").value = transcript;
  saveSessionValue("transcript", transcript);
}
