// The view, which lives in the address so that reloading and Back work.
//
//   tab, split    what is listed          q, by, class   the filter: text, a class field, and its labels
//   group         a list of problems      seed           which draws of the pipeline
//   plain         no annotations
//   at            the first card in view  row, of, key   the open row, its split if another, and its draw

let onChange = () => {};

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressWith(changes) {
  const entries = Object.entries({ ...current(), ...changes }).filter(([, value]) => value !== null && value !== "");
  return `#${new URLSearchParams(entries)}`;
}

// Shows another view, as a step that Back undoes unless it is to `replace` this one.
export function go(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", address);
  onChange();
}

// Records what is on the screen already.
export const note = (changes) => history.replaceState(null, "", addressWith(changes));

export function follow(callback) {
  onChange = callback;
  addEventListener("popstate", callback);
  callback();
}
