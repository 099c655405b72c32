// Making elements. Children are appended as text or as nodes and never parsed, so no name can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const { style = {}, ...others } = properties;
  const made = Object.assign(document.createElement(tag), others);
  for (const [name, value] of Object.entries(style)) made.style.setProperty(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Replaces a list of buttons, and keeps the keyboard's place in it.
export function replaceButtons(parent, children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement.value : null;
  parent.replaceChildren(...children);
  [...parent.querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
}

// A button with a name on the left and a number on the right.
export function choice(value, name, count, isPressed, onclick) {
  const parts = [element("span", { className: "name" }, name), element("span", { className: "number" }, number(count))];
  return element("button", { className: "choice", value, title: name, ariaPressed: isPressed, onclick }, ...parts);
}

export const definitions = (entries) =>
  entries.flatMap(([name, ...value]) => [element("dt", {}, name), element("dd", {}, ...value)]);

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Says in the place of the list why it is empty. With no text, the list shows.
export function showMessage(text, ...more) {
  byId("message").hidden = !text;
  byId("message").replaceChildren(element("p", {}, text), ...more.filter(Boolean));
}

export function showAlert(text) {
  Object.assign(byId("alert"), { hidden: !text, textContent: text });
}
