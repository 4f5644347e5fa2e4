// The form of settings. Each control has the name of a request's field.
import { load, save } from "./storage.js";

const ALTERNATIVES = 5;

const form = document.getElementById("settings");
const toggle = document.getElementById("show-settings");
const controls = [...form.elements].filter((control) => control.name);
const stateOf = (control) => (control.type === "checkbox" ? "checked" : "value");

function showSettings(isShown) {
  form.hidden = !isShown;
  toggle.ariaExpanded = String(isShown);
}

/** Shows the first setting that is out of its range, if one is. */
export function checkSettings() {
  if (!form.checkValidity()) showSettings(true);
  return form.reportValidity();
}

/** A control that is left empty is not sent, so the server follows the model's own suggestion. */
export function readSettings() {
  const fields = {};
  for (const { name, type, value, checked } of controls) {
    if (type === "checkbox") fields[name] = checked;
    else if (value.trim()) fields[name] = type === "number" ? Number(value) : value;
  }
  return fields.logprobs ? { ...fields, top_logprobs: ALTERNATIVES } : fields;
}

const saved = load("settings", {});
for (const control of controls) if (control.name in saved) control[stateOf(control)] = saved[control.name];
form.addEventListener("input", () => {
  save("settings", Object.fromEntries(controls.map((control) => [control.name, control[stateOf(control)]])));
});
form.addEventListener("submit", (event) => event.preventDefault());
toggle.addEventListener("click", () => showSettings(form.hidden));
