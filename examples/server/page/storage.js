// What outlasts a reload. It belongs to one tab, so two tabs never overwrite each other's conversation.

const unsaved = new Map(); // what the browser has refused to store

/** Servers under two prefixes of one origin keep theirs apart. */
const keyOf = (name) => `chaku ${location.pathname} ${name}`;

export function load(name, fallback) {
  try {
    return unsaved.get(name) ?? JSON.parse(sessionStorage.getItem(keyOf(name))) ?? fallback;
  } catch {
    return fallback; // the user has blocked storage
  }
}

/** False if the storage is full or blocked. `load` then gives the value only until the page is left. */
export function save(name, value) {
  try {
    sessionStorage.setItem(keyOf(name), JSON.stringify(value));
    unsaved.delete(name);
    return true;
  } catch {
    unsaved.set(name, value);
    return false;
  }
}
