// DOM and session storage helpers.

export function getElement(id) {
  return document.getElementById(id);
}

// Show `text` with its first letter capitalized, or hide `target` if `text` is empty.
export function showMessage(target, text) {
  target.textContent = text.charAt(0).toUpperCase() + text.slice(1);
  target.hidden = !text;
}

// Session storage ends with the tab, so nothing persists on a shared computer. It may be disabled or full.
export function saveSessionValue(name, value) {
  try {
    sessionStorage.setItem(name, value);
  } catch (error) {
    console.warn(error);
  }
}

export function loadSessionValue(name) {
  try {
    return sessionStorage.getItem(name);
  } catch {
    return null;
  }
}
