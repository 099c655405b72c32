// A row's pictures with their layers, its sound and its video, at full size.

import { element, shape } from "./dom.js";
import { addressOf, request } from "./server.js";

const hiddenLayers = new Set(); // by field, and kept from row to row
let graph = "waveform";

const rgb = (colour) => `rgb(${colour.join(" ")})`;

// `query` names the row and its draw.
export function stageOf(media, query, isAlone) {
  const show = { sound, video }[media.kind] ?? picture;
  const name = !isAlone && element("figcaption", { className: "faint" }, media.name);
  return element(
    "figure",
    { className: `medium ${media.kind}` },
    ...show(media, { ...query, field: media.name }),
    name,
  );
}

// A switch for each layer, with the colours of a mask's values.
export function layerSwitches(media) {
  return media
    .flatMap((own) => own.layers ?? [])
    .map((layer) => {
      const onchange = ({ target }) => {
        hiddenLayers[target.checked ? "delete" : "add"](layer.name);
        for (const group of document.querySelectorAll("#stage [data-layer]")) {
          group.classList.toggle("off", hiddenLayers.has(group.dataset.layer));
        }
      };
      const box = element("input", {
        type: "checkbox",
        name: layer.name,
        checked: !hiddenLayers.has(layer.name),
        onchange,
      });
      const legend = (layer.legend ?? []).map(({ name, colour }) =>
        element("span", { className: "key", style: { "--colour": rgb(colour) } }, name),
      );
      return element("div", { className: "layer" }, element("label", {}, box, layer.name), ...legend);
    });
}

function picture(media) {
  const [width, height] = media.size;
  const stretch = media.kind === "features" ? "none" : "xMidYMid";
  const image = (own) => shape("image", { href: own.picture, width: own.size[0], height: own.size[1] });
  const svg = shape(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: stretch, role: "img" },
    image(media),
  );
  svg.ariaLabel = media.name;
  // Labels keep one size on the screen, however far the picture is scaled.
  new ResizeObserver(() => {
    const scale = Math.min(svg.clientWidth / width, svg.clientHeight / height);
    svg.style.setProperty("--pixel", `${1 / (scale || 1)}px`);
    svg.classList.toggle("enlarged", scale >= 3);
    for (const label of svg.querySelectorAll("text")) {
      label.classList.toggle("crowded", label.getComputedTextLength() > label.previousSibling.getAttribute("width"));
    }
  }).observe(svg);
  for (const layer of media.layers) {
    const points = (layer.points ?? []).map(([cx, cy]) => shape("circle", { cx, cy }));
    const parts = [
      ...(layer.picture ? [image(layer)] : []),
      ...(layer.boxes ?? []).toSorted(byArea).flatMap(box),
      ...points,
    ];
    svg.append(shape("g", { "data-layer": layer.name, class: hiddenLayers.has(layer.name) ? "off" : "" }, ...parts));
  }
  return [svg];
}

// Small boxes lie on top, where the pointer can reach them.
const byArea = ({ sides: a }, { sides: b }) => (b[2] - b[0]) * (b[3] - b[1]) - (a[2] - a[0]) * (a[3] - a[1]);

function box({ sides: [left, top, right, bottom], name, colour }) {
  const [x, y] = [Math.min(left, right), Math.min(top, bottom)];
  const sides = { x, y, width: Math.abs(right - left), height: Math.abs(bottom - top) };
  return [shape("rect", { ...sides, stroke: rgb(colour) }), shape("text", { x, y, dx: ".4em", dy: "1.2em" }, name)];
}

function sound(media, query) {
  const image = element("img", { alt: media.name });
  const player = element("audio", { controls: true, preload: "metadata" });
  const cursor = element("div", { className: "cursor" });
  const remark = element(
    "span",
    { className: "faint" },
    media.rate ? media.note : "It states no sample rate, so it cannot be played.",
  );
  const buttons = ["waveform", "spectrogram"].map((kind) => element("button", { onclick: () => choose(kind) }, kind));
  function choose(kind) {
    graph = image.className = kind;
    image.src = media[kind];
    image.title = kind === "spectrogram" && media.rate ? `From 0 Hz at the bottom to ${media.rate / 2} Hz` : "";
    for (const button of buttons) button.ariaPressed = button.textContent === kind;
  }
  function follow() {
    cursor.style.left = `${(100 * player.currentTime) / player.duration}%`;
    if (!player.paused) requestAnimationFrame(follow);
  }
  choose(graph);
  Object.assign(player, { onplay: follow, onseeked: follow, onerror: () => explain(query, remark) });
  image.onclick = (event) => player.duration && (player.currentTime = (player.duration * event.offsetX) / image.width);
  if (media.rate) player.src = addressOf("media", query);
  const switches = element("div", { className: "switches" }, ...buttons, remark);
  return [switches, element("div", { className: "graph" }, image, cursor), media.rate && player];
}

function video(media, query) {
  const player = element("video", {
    controls: true,
    loop: true,
    poster: media.picture,
    src: addressOf("media", query),
  });
  const remark = element(
    "p",
    { className: "faint" },
    media.isStored ? "" : "These frames keep no times, so they play at 25 a second.",
  );
  let isConverted = !media.isStored;
  function convert() {
    if (isConverted) return explain({ ...query, converted: 1 }, remark);
    isConverted = true;
    remark.textContent = `This browser cannot play the file, so it plays a copy of up to ${media.convertedSeconds} s.`;
    player.src = addressOf("media", { ...query, converted: 1 });
  }
  // With a codec that it lacks, a browser may play the sound alone.
  Object.assign(player, { onerror: convert, onloadedmetadata: () => player.videoWidth || convert() });
  return [player, remark];
}

// A player does not pass on what the server said.
async function explain(query, remark) {
  const cause = await request("media", query).then(
    () => "This browser cannot play it.",
    (error) => error.message,
  );
  Object.assign(remark, { className: "failure", textContent: cause });
}
