// Zoom and search for the SVG flame graph. Boxes come in depth-first order, the root first.
"use strict";

const CHARACTER = 7.3;
const byId = (id) => document.getElementById(id);
const boxes = Array.from(byId("boxes").children, (group) => {
  const [depth, start, size, nameLength] = group.dataset.box.split(" ").map(Number);
  const [title, rect, text] = group.children;
  const tooltip = title.textContent;
  const name = Array.from(tooltip).slice(0, nameLength).join("");
  return { group, rect, text, depth, start, size, name, tooltip, isCall: !group.classList.contains("root") };
});
const boxOf = new Map(boxes.map((box) => [box.group, box]));
const picture = byId("boxes").ownerSVGElement;
const headings = new Map(["heading", "subtitle"].map((id) => [byId(id), byId(id).textContent]));
let [zoomed, cursor, searched] = [boxes[0], boxes[0], ""];

/** Cut a line of text short of what stands at its right. */
function fit(element, text, margin) {
  const room = picture.getBoundingClientRect().width - margin;
  element.textContent = text;
  for (let length = text.length; length > 1 && element.getComputedTextLength() > room; ) {
    length = Math.min(length - 1, Math.floor((length * room) / element.getComputedTextLength()));
    element.textContent = `${text.slice(0, Math.max(length, 1))}…`;
  }
}

const describe = (box) => fit(byId("details"), box?.tooltip ?? "", searched ? 150 : 24);

function zoom(target) {
  zoomed = target;
  const pixels = 0.984 * picture.getBoundingClientRect().width;
  for (const [element, text] of headings) fit(element, text, element.id === "heading" ? 90 : 24);
  const end = target.start + target.size;
  for (const box of boxes) {
    const overlaps = box === target || (box.start < end && box.start + box.size > target.start);
    box.group.classList.toggle("hidden", !overlaps);
    if (!overlaps) continue;
    const fills = box.depth <= target.depth;
    const left = fills ? 0 : (box.start - target.start) / target.size;
    const width = fills ? 1 : box.size / target.size;
    const room = Math.floor((width * pixels - 8) / CHARACTER);
    box.group.classList.toggle("caller", box.depth < target.depth);
    box.rect.setAttribute("x", `${100 * left}%`);
    box.rect.setAttribute("width", `${100 * width}%`);
    box.text.setAttribute("x", `${100 * left}%`);
    const cut = room >= 3 ? `${box.name.slice(0, room - 1)}…` : "";
    box.text.textContent = box.name.length <= room ? box.name : cut;
  }
  byId("reset").classList.toggle("hidden", target === boxes[0]);
}

function search(query) {
  searched = query;
  byId("boxes").classList.toggle("searched", query !== "");
  let pattern = null;
  try {
    pattern = /^\[[a-z]{3}[^[\]]*\]$/i.test(query) ? null : new RegExp(query, "i");
  } catch {
    // Then it is plain text, such as `operator[`.
  }
  let matched = 0;
  let covered = 0;
  for (const box of boxes.slice(1)) {
    const names = [box.name, box.name.replace(/:\d+\)$/, ")"), box.name.replace(/ \([^()]*\)$/, "")];
    // A process's frame has its whole command line, which nearly any search would find.
    const found = Boolean(query) && (box.isCall ? names.some((name) => name.includes(query) || pattern?.test(name)) : box.name === query.trim());
    box.group.classList.toggle("found", found);
    if (found && box.start >= covered) {
      matched += box.size;
      covered = box.start + box.size;
    }
  }
  const share = ((100 * matched) / (boxes[0].size || 1)).toFixed(1);
  byId("matched").textContent = query ? `Matched: ${share}%` : "";
}

function moveTo(box) {
  if (!box) return;
  cursor.group.classList.remove("cursor");
  (cursor = box).group.classList.add("cursor");
  describe(box);
}

const isShown = (box) => !box.group.classList.contains("hidden");
const callerOf = (box) => boxes.slice(0, boxes.indexOf(box)).findLast((each) => each.depth < box.depth);
const row = () => boxes.filter((box) => box.depth === cursor.depth && isShown(box));
const KEYS = {
  ArrowUp: () => moveTo(callerOf(cursor)),
  ArrowDown: () => moveTo(boxes.find((box) => box.depth === cursor.depth + 1 && isShown(box) && box.start >= cursor.start && box.start < cursor.start + cursor.size)),
  ArrowLeft: () => moveTo(row()[row().indexOf(cursor) - 1]),
  ArrowRight: () => moveTo(row()[row().indexOf(cursor) + 1]),
  Enter: () => zoom(cursor),
  Backspace: () => zoom(callerOf(zoomed) ?? zoomed),
};
const ask = () => search(prompt("Highlight frames (text or regular expression):", searched) ?? searched);
const boxAt = (event) => boxOf.get(event.target.closest("g"));

byId("boxes").addEventListener("click", (event) => boxAt(event) && zoom(boxAt(event)));
picture.addEventListener("mouseover", (event) => describe(boxAt(event)));
byId("reset").addEventListener("click", () => zoom(boxes[0]));
byId("search").addEventListener("click", ask);
byId("search").classList.remove("hidden");
addEventListener("resize", () => zoom(zoomed));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search("");
    zoom(boxes[0]);
  } else if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  } else if (event.key in KEYS && [document.documentElement, document.activeElement].includes(picture)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});
zoom(zoomed);
