// One synthesis result. Its labels come from the server's start event, so later form changes do not affect them.

import { getElement, showMessage } from "./elements.js";

export class Result {
  #card = getElement("result").content.firstElementChild.cloneNode(true);
  #sampleChunks = [];
  #sampleCount = 0;
  #startEvent;
  #fileName;

  // `startEvent` is the server's first event.
  constructor(startEvent, voice, text) {
    const { speed, steps, guidance, seed, language } = startEvent.options;
    const settings = [voice, language, `speed ${speed}`, `steps ${steps}`, `guidance ${guidance}`, `seed ${seed}`];
    const labels = settings.filter(Boolean);
    this.#startEvent = startEvent;
    this.#fileName = [startEvent.model, ...labels].join("-").replace(/[^\p{L}\p{M}\p{N}._-]+/gu, "_");
    this.#findElement("h2").textContent = startEvent.model;
    this.#findElement(".settings").textContent = labels.join(" · ");
    this.#findElement(".words").textContent = text;
    this.#findElement(".words").title = text;
    this.#findElement("progress").max = startEvent.seconds;
    for (const text of startEvent.notices) {
      const notice = document.createElement("p");
      notice.className = "notice";
      showMessage(notice, text);
      this.#findElement("progress").before(notice);
    }
    this.#showProgress();
    getElement("results").prepend(this.#card);
    this.#card.scrollIntoView({ block: "nearest" });
  }

  get sampleRate() {
    return this.#startEvent.sampleRate;
  }

  // A pause has no `spectrogram`.
  appendSamples(samples, spectrogram) {
    this.#sampleChunks.push(samples);
    this.#sampleCount += samples.length;
    if (spectrogram) {
      const image = new Image();
      image.alt = "";
      image.src = `data:image/png;base64,${spectrogram}`;
      this.#findElement(".spectrogram").append(image);
      this.#findElement(".spectrogram").hidden = false;
    }
    this.#showProgress();
  }

  // The audio of an incomplete result is kept, and labeled as unfinished.
  finalizeAudio(isComplete) {
    if (!this.#sampleCount) {
      this.#card.remove();
      return;
    }
    const header = buildWavHeader(this.#sampleCount, this.sampleRate);
    const url = URL.createObjectURL(new Blob([header, ...this.#sampleChunks], { type: "audio/wav" }));
    this.#sampleChunks = [];
    this.#findElement("progress").hidden = true;
    showMessage(this.#findElement(".state"), isComplete ? "" : `Stopped after ${this.#formatProgress()}.`);
    this.#findElement("audio").src = url;
    this.#findElement("a").href = url;
    this.#findElement("a").download = `${this.#fileName}${isComplete ? "" : "-unfinished"}.wav`;
    this.#findElement("button").onclick = () => {
      this.#card.remove();
      URL.revokeObjectURL(url);
    };
    for (const name of ["audio", "a", "button"]) {
      this.#findElement(name).hidden = false;
    }
  }

  #findElement(selector) {
    return this.#card.querySelector(selector);
  }

  #formatProgress() {
    return `${(this.#sampleCount / this.sampleRate).toFixed(1)} of ${this.#startEvent.seconds.toFixed(1)} s`;
  }

  #showProgress() {
    this.#findElement("progress").value = this.#sampleCount / this.sampleRate;
    showMessage(this.#findElement(".state"), `Made ${this.#formatProgress()}.`);
  }
}

// For 16-bit mono samples.
function buildWavHeader(sampleCount, sampleRate) {
  const encodeUint32 = (value) => Uint32Array.of(value);
  const encodeUint16 = (value) => Uint16Array.of(value);
  const format = new Blob([
    encodeUint16(1),
    encodeUint16(1),
    encodeUint32(sampleRate),
    encodeUint32(2 * sampleRate),
    encodeUint16(2),
    encodeUint16(16),
  ]);
  const chunks = new Blob(["WAVE", "fmt ", encodeUint32(format.size), format, "data", encodeUint32(2 * sampleCount)]);
  return new Blob(["RIFF", encodeUint32(chunks.size + 2 * sampleCount), chunks]);
}
