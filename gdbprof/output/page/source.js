// The user's own lines: their table, and the pane with their source.

const DOINGS = [["python", "Python"], ["native", "Native code"], ["asleep", "Waiting"], ["waiting", "Waiting for the GIL"]];

/** For each of the user's lines, its seconds, as analysis/my_lines.py adds them up. */
function lineTimes({ facts, counts }) {
  const times = facts.mine.lines.map(([kind, name, file, line], group) => ({
    item: { kind, name, file, line, place: `${file}:${line}` },
    ...{ group, own: 0, total: 0, busy: 0, parts: [0, 0, 0, 0], inside: new Map() },
  }));
  let sum = 0;
  facts.mine.spots.forEach(([chain, doing, inside, cores], spot) => {
    const time = counts.bySpot[spot];
    if (!time) return;
    sum += time;
    for (const line of chain) times[line].total += time;
    for (const line of new Set([chain.findLast((line) => times[line].item.kind !== "native"), chain.at(-1)])) {
      const row = times[line];
      row.own += time;
      row.parts[doing] += time;
      row.busy += time * cores;
      if (inside && inside !== row.item.name) row.inside.set(inside, (row.inside.get(inside) ?? 0) + time);
    }
  });
  return { times, sum };
}

function splitBar({ parts }, longest, sum) {
  const bar = make("div", "split");
  parts.forEach((part, doing) => {
    if (!part) return;
    Object.assign(bar.appendChild(make("i", "")).style, { width: percent(part / longest), background: `var(--${DOINGS[doing][0]})` });
    bar.title += `${DOINGS[doing][1]} ${percent(part / sum)}\n`;
  });
  return bar;
}

function mostlyIn({ inside, own, busy }) {
  const isMarker = ([name]) => name.startsWith("[");
  const [most] = [...inside].sort((a, b) => isMarker(a) - isMarker(b) || b[1] - a[1]);
  const pool = busy >= 1.25 * own ? `, ${(busy / own).toFixed(1)} threads (inferred)` : "";
  return most ? `${most[0]} ${Math.round((100 * most[1]) / own)}%${pool}` : "";
}

class MyLines extends Table {
  constructor(onPick) {
    super(byId("mine"), ["own"], onPick);
  }

  render() {
    this.longest = this.rows.reduce((most, row) => Math.max(most, row.own), 0);
    super.render();
    this.element.querySelector("thead tr").append(make("th", "inside", "Mostly in"));
  }

  sorter() {
    return make("th", "wide share", `Share of ${seconds(this.counts)}`);
  }

  line(row, first) {
    const share = make("td", "", make("div", "named", make("b", "figure", percent(row.own / this.counts)), splitBar(row, this.longest, this.counts)));
    const inside = make("td", "inside place", mostlyIn(row));
    inside.title = inside.textContent;
    return this.row(row, first, [share, nameCell(row.item, true), inside]);
  }
}

class SourcePane {
  constructor({ facts }, onLine) {
    this.listings = facts.mine.listings;
    this.onLine = onLine;
    byId("source-section").hidden = !this.listings.length;
    byId("graphs").classList.toggle("pair", this.listings.length > 0);
  }

  /** The listing that has a label's line, or -1. */
  listingFor({ kind, name, file, line }) {
    const has = (each) => each.kind === kind && each.file === file && (!line || each.first === line || each.rows.some(([n]) => n === line));
    const named = this.listings.findIndex((each) => has(each) && name.split(".").at(-1) === each.name.split(".").at(-1));
    return named >= 0 || !line ? named : this.listings.findIndex(has);
  }

  show(index, { times, sum }, picked) {
    const listing = this.listings[index];
    if (!listing) return;
    const pane = byId("source");
    byId("source-name").textContent = `${listing.name} (${listing.file})`;
    const ofFile = this.listings.filter(({ file, lack }) => file === listing.file && lack === listing.lack);
    const lines = [...new Map(ofFile.flatMap(({ rows }) => rows).map((row) => [row[0], row])).values()].sort((a, b) => a[0] - b[0]);
    const [own] = listing.rows.filter(([, line]) => line >= 0).sort((a, b) => times[b[1]].total - times[a[1]].total);
    const longest = lines.reduce((most, [, line]) => Math.max(most, times[line]?.total ?? 0), 0);
    let [last, hottest, marked] = [0, null, null];
    const rows = lines.map(([number, line, tokens]) => {
      const time = times[line]?.total ? times[line] : null;
      const text = make("code", "", ...tokens.map(([ink, text]) => (ink ? make("span", ink, text) : text)));
      const share = make("span", "figure", time ? percent(time.total / sum) : "");
      const row = make("div", last && number > last + 1 ? "code after-gap" : "code", share, time ? splitBar(time, longest, sum) : make("span", ""), make("span", "number", number || "?"), text);
      last = number;
      if (!time) return row;
      row.title = mostlyIn(time);
      row.classList.add("sampled");
      row.style.setProperty("--heat", percent((0.22 * time.total) / longest));
      row.addEventListener("click", () => this.onLine(time));
      if (number === own?.[0]) (hottest = row).classList.add("hottest");
      if (picked?.file === listing.file && picked.line === number) (marked = row).setAttribute("aria-current", "true");
      return row;
    });
    const scrolled = pane.scrollTop;
    pane.replaceChildren(...(listing.lack ? [make("p", "lack", `${listing.file} ${listing.lack}.`)] : []), make("div", "", ...rows));
    pane.scrollTop = scrolled;
    const wanted = marked ?? (index === this.shown ? null : hottest);
    const isInView = wanted && wanted.offsetTop >= scrolled && wanted.offsetTop + 20 <= scrolled + pane.clientHeight;
    if (wanted && !isInView) pane.scrollTop = wanted.offsetTop - pane.clientHeight / 2;
    this.shown = index;
  }
}
