// Builds elements. A string always becomes a text node, so nothing here can turn it into markup.

export function element(tag, attributes = {}, children = []) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}

export function button(label, onClick) {
  const node = element("button", { type: "button" }, [label]);
  node.addEventListener("click", onClick);
  return node;
}

/** Copies what `text()` gives. Browsers have a clipboard only over TLS and on loopback, so elsewhere it is hidden. */
export function copyButton(text) {
  const node = button("Copy", async () => {
    node.textContent = await navigator.clipboard.writeText(text()).then(() => "Copied", () => "Not copied");
    setTimeout(() => (node.textContent = "Copy"), 1500);
  });
  node.hidden = !navigator.clipboard;
  return node;
}

/** A click may put another button under the pointer, as Send does Stop. A double-click must not press that too. */
export function guardDoubleClicks() {
  let firstLabel;
  const guard = (event) => {
    const label = event.target.closest("button")?.textContent;
    if (event.detail <= 1) firstLabel = label;
    if (!label || label === firstLabel) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", guard, { capture: true });
}

/** Hides an element that has no text. It leaves the same text alone, and so keeps a selection in it. */
export function showText(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

/** Makes these the children, without moving one that is in place: that would take its focus. */
export function setChildren(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}
