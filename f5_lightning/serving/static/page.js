// The page's entry point: submits the form and shows the results.

import { getElement, showMessage } from "./elements.js";
import { Form } from "./form.js";
import { Player } from "./player.js";
import { Reference } from "./reference.js";
import { Result } from "./result.js";
import * as server from "./server.js";

const form = new Form();
const reference = new Reference();
const player = new Player(updateButtons);
let abortController = null; // aborts the in-flight requests

function updateButtons() {
  getElement("speak").disabled = abortController !== null;
  getElement("sources").disabled = abortController !== null; // a new recording would get the old transcript
  getElement("stop").disabled = abortController === null && !player.isPlaying;
}

function showStatus(text) {
  getElement("status").textContent = text;
}

async function refreshChoices() {
  await form.refreshChoices();
  reference.maxBytes = form.choices.maxUploadBytes;
}

async function synthesizeForm(signal) {
  if (!form.choices) {
    await refreshChoices();
  }
  const values = form.getValues();
  const checkpoints = form.getSelectedCheckpoints();
  if (!values.voice) {
    await reference.waitForUpload();
    if (!getElement("transcript").value.trim()) {
      showStatus("Listening to the recording…");
      await reference.transcribeRecording(values.language, signal);
    }
    values.transcript = reference.commitTranscript();
  }
  for (const checkpoint of checkpoints) {
    if (values.voice) {
      await streamResult({ ...values, checkpoint }, values.voice, signal);
    } else {
      const streamWithKey = (key) => streamResult({ ...values, checkpoint, reference: key }, reference.name, signal);
      await reference.callWithKey(streamWithKey, signal);
    }
  }
}

async function streamResult(values, voiceName, signal) {
  let result = null;
  let isComplete = false;
  showStatus("Getting ready…");
  try {
    for await (const event of server.streamSpeech(values, signal)) {
      if (event.type === "start") {
        result = new Result(event, voiceName, values.text);
        showStatus("Speaking…");
      } else {
        const samples = new Int16Array(server.decodeBase64(event.samples).buffer);
        result.appendSamples(samples, event.picture);
        player.enqueueSamples(samples, result.sampleRate);
      }
    }
    isComplete = true;
  } finally {
    result?.finalizeAudio(isComplete);
  }
}

function pauseOtherPlayers(activePlayer) {
  for (const audio of document.querySelectorAll("audio")) {
    if (audio !== activePlayer) {
      audio.pause();
    }
  }
}

function showError(error) {
  showMessage(getElement("message"), error.message);
  getElement("message").scrollIntoView({ block: "nearest" });
}

getElement("form").onsubmit = async (event) => {
  event.preventDefault();
  abortController = new AbortController();
  showMessage(getElement("message"), "");
  try {
    pauseOtherPlayers(null);
    player.openContext();
    await synthesizeForm(abortController.signal);
  } catch (error) {
    if (!abortController.signal.aborted) {
      showError(error);
    }
  }
  abortController.abort();
  abortController = null;
  showStatus("");
  updateButtons();
  refreshChoices().catch(console.warn);
};

getElement("stop").onclick = () => {
  abortController?.abort();
  player.stopPlayback();
};

// Only one audio source plays at a time. The event does not bubble, so it is handled in the capture phase.
document.addEventListener(
  "play",
  (event) => {
    player.stopPlayback();
    pauseOtherPlayers(event.target);
  },
  { capture: true },
);
window.addEventListener("focus", () => refreshChoices().catch(console.warn));
await refreshChoices().catch(showError);
updateButtons();
