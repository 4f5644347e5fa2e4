// What the boxes for writing and for editing a message have in common.

/** Whether a key belongs to an input method. Safari ends the composition before its last key, which has this code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

/** It grows with its text, and Enter submits its form. A phone has no Shift+Enter, so there Enter starts a line. */
export function setUpTextBox(textarea) {
  textarea.addEventListener("input", () => fitHeight(textarea));
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}
