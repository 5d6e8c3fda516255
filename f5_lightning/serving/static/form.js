// The form's options and values. User input persists across reloads.

import { getElement, loadSessionValue, saveSessionValue } from "./elements.js";
import { UserFacingError, getChoices } from "./server.js";

const TEXT_FIELD_IDS = ["text", "transcript"];
const NUMBER_FIELD_IDS = ["speed", "steps", "guidance", "seed"];

export class Form {
  choices = null;

  constructor() {
    for (const id of TEXT_FIELD_IDS) {
      getElement(id).value = loadSessionValue(id) ?? "";
    }
    getElement("form").oninput = (event) => {
      saveSessionValue(event.target.id, event.target.value);
      this.#updateView();
    };
  }

  // An active run adds and deletes checkpoints, and the server may be restarted with another model.
  async refreshChoices() {
    const choices = await getChoices();
    if (JSON.stringify(choices) === JSON.stringify(this.choices)) {
      return;
    }
    this.choices = choices;
    const voices = choices.voices.map((name) => [name, name]);
    const languages = choices.languages.map((code) => [code, code]);
    populateSelect("voice", [...voices, ["", "A recording of your own"]]);
    populateSelect("language", languages, choices.defaults.language);
    populateSelect("checkpoint", choices.checkpoints);
    populateSelect("compared", [["", "Nothing"], ...choices.checkpoints]);
    getElement("voice-field").hidden = !voices.length;
    getElement("language-field").hidden = languages.length < 2;
    getElement("checkpoint-fields").hidden = choices.checkpoints.length < 2;
    getElement("distilled").hidden = !choices.isDistilled;
    getElement("steps").max = choices.maxSteps;
    for (const id of NUMBER_FIELD_IDS) {
      const isFixed = choices.isDistilled && ["steps", "guidance"].includes(id);
      const storedValue = isFixed ? null : loadSessionValue(id);
      getElement(id).value = storedValue || choices.defaults[id];
      getElement(id).disabled = isFixed;
    }
    this.#updateView();
  }

  getSelectedCheckpoints() {
    return [getElement("checkpoint").value, getElement("compared").value].filter(Boolean);
  }

  getValues() {
    const text = getElement("text").value;
    if (!text.trim()) {
      throw new UserFacingError("Type a text to speak first.");
    }
    const limit = this.choices.maxCharacters;
    if (countCharacters(text) > limit) {
      throw new UserFacingError(
        `The text has ${countCharacters(text)} characters, over the limit of ${limit}. Speak it in parts.`,
      );
    }
    const voice = getElement("voice").value;
    if (!voice && countCharacters(getElement("transcript").value) > limit) {
      throw new UserFacingError(
        "Those are too many words for a recording. Give exactly what it says, or leave that empty.",
      );
    }
    const values = { text, voice };
    if (!getElement("language-field").hidden) {
      values.language = getElement("language").value;
    }
    for (const id of NUMBER_FIELD_IDS) {
      values[id] = getElement(id).valueAsNumber;
    }
    return values;
  }

  #updateView() {
    if (!this.choices) {
      return;
    }
    const length = countCharacters(getElement("text").value);
    getElement("count").textContent = `${length} of ${this.choices.maxCharacters} characters`;
    getElement("count").classList.toggle("over", length > this.choices.maxCharacters);
    getElement("reference").hidden = Boolean(getElement("voice").value);
  }
}

// `options` are [value, label] pairs. The stored selection is kept if it is still one of them.
function populateSelect(id, options, fallback = null) {
  const select = getElement(id);
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  const selectedValue = [loadSessionValue(id), fallback].find((candidate) =>
    options.some(([value]) => value === candidate),
  );
  if (selectedValue !== undefined) {
    select.value = selectedValue;
  }
}

// Counts code points, as the server does: an emoji is one character.
function countCharacters(text) {
  return [...text].length;
}
