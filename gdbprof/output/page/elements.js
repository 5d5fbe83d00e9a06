// What the profile's page and the page of `diff` share: numbers as text, elements, canvases, the
// tooltip, the search and the theme.
"use strict";

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const seconds = (time) => `${time >= 100 ? whole(Math.round(time)) : time.toFixed(time < 10 ? 2 : 1)} s`;
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** An element whose string children are text, never markup. */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function swatch(name) {
  const element = make("i", `swatch ${name}`);
  if (name !== "doubt") element.style.background = `var(--${name})`;
  return element;
}

const legend = (keys) => keys.map(([name, words]) => make("li", "", swatch(name), words));

function byteUnit(bytes) {
  return 1000 ** Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
}

function sizeInWords(bytes) {
  const unit = byteUnit(bytes);
  return `${Number((bytes / unit).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][Math.round(Math.log10(unit) / 3)]}`;
}

function clipped(text, room) {
  return text.length <= room ? text : `${text.slice(0, room - 1)}…`;
}

function showFigures(figures) {
  const tiles = figures.map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value)));
  byId("figures").replaceChildren(...tiles);
}

/** Make a change that may hide or remove the focused element, and keep the focus near it if so. */
function keepingFocus(change) {
  const focused = document.activeElement;
  const nextFocus = byId(focused?.dataset.nextFocus) ?? focused?.closest("section")?.querySelector(".scroller") ?? byId("flame");
  change();
  const isLost = [focused, document.body].includes(document.activeElement) && !focused.getClientRects().length;
  if (isLost) nextFocus.focus({ preventScroll: true });
}

/** A canvas that fills the visible part of a scrolling box, however tall its contents are. */
class Viewport {
  constructor(scroller, draw) {
    this.scroller = scroller;
    this.canvas = scroller.querySelector("canvas");
    this.draw = draw;
    scroller.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(scroller);
  }

  redraw() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      this.draw();
    });
  }

  begin(contentHeight) {
    const { scroller, canvas } = this;
    canvas.parentElement.style.height = `${contentHeight}px`;
    const [width, height] = [scroller.clientWidth, scroller.clientHeight];
    canvas.style.height = `${height}px`;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    return { pen, width, height, top: scroller.scrollTop };
  }

  point(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  reveal(top, bottom) {
    const { scroller } = this;
    scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, bottom - scroller.clientHeight));
  }
}

function showTooltip(event, ...lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines.length || (event.pointerType === "touch" && !event.buttons);
  if (tooltip.hidden) return;
  tooltip.replaceChildren(...lines);
  const below = event.clientY + 18 + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24))}px`;
  tooltip.style.top = `${below ? event.clientY + 18 : event.clientY - tooltip.offsetHeight - 10}px`;
}

/** A test of frames: by a regular expression, or by text as this page or the terminal prints it.
    What stands in square brackets is a marker's name, and no class of characters. */
function textTest(query) {
  if (!query) return null;
  const lower = query.toLowerCase();
  let pattern = null;
  try {
    pattern = /^\[[a-z]{3}[^[\]]*\]$/i.test(query) ? null : new RegExp(query, "i");
  } catch {
    // Then it is plain text, such as `operator[`.
  }
  return ({ name, place, file = place, isRoot }) => {
    // A process's frame has its whole command line, which nearly any search would find.
    if (isRoot) return name.toLowerCase() === lower.trim();
    const texts = [name, ...[place, file].filter(Boolean).flatMap((where) => [`${name} (${where})`, `${name} ${where}`])];
    return texts.some((text) => pattern?.test(text) || text.toLowerCase().includes(lower));
  };
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

/** The buttons and keys that both pages have. `buttons` gives the id that each further key clicks. */
function listenForKeys(buttons, { redraw, stepBack }) {
  const setDark = (dark) => (setTheme(dark), redraw());
  const [search, nav] = [byId("search"), document.querySelector("nav")];
  byId("help").addEventListener("click", () => byId("keys").showModal());
  byId("close").addEventListener("click", () => byId("keys").close()); // a notebook's frame allows no form
  byId("theme").addEventListener("click", () => setDark(document.documentElement.dataset.theme !== "dark"));
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  new ResizeObserver(() => document.documentElement.style.setProperty("--nav", `${nav.offsetHeight}px`)).observe(nav);
  addEventListener("scroll", (event) => showTooltip(event));
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
    const button = { ...buttons, t: "theme", "?": "help" }[event.key.toLowerCase()];
    if (event.key === "Escape") stepBack();
    else if (event.target === search && event.key === "Enter") byId("flame").focus();
    else if (event.target.matches("input, select")) return;
    else if (event.key === "/") search.select();
    else if (button) byId(button).click();
    else return;
    event.preventDefault();
  });
}

setTheme(prefersDark.matches);
