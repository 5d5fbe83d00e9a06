// The user's own lines: their table, and the pane with their source.

const ACTIVITIES = [["python", "Python"], ["native", "Native code"], ["asleep", "Waiting"], ["waiting", "Waiting for the GIL"], ["cpu-wait", "Waiting for a CPU"]];
const LEAST_INSIDE = 0.005; // of a line's time

/** For each of the user's lines, its seconds, as analysis/my_lines.py adds them up. */
function lineTimes({ facts, counts }) {
  const times = facts.mine.lines.map(([kind, name, file, line], group) => ({
    item: { kind, name, file, line, place: `${file}:${line}` },
    ...{ group, own: 0, total: 0, busy: 0, parts: ACTIVITIES.map(() => 0), inside: new Map() },
  }));
  let sum = 0;
  facts.mine.lineStates.forEach(([chain, doing, inside, cores], lineState) => {
    const time = counts.byLineState[lineState];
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
    Object.assign(bar.appendChild(make("i", "")).style, { width: percent(part / longest), background: `var(--${ACTIVITIES[doing][0]})` });
    bar.title += `${ACTIVITIES[doing][1]} ${percent(part / sum)}\n`;
  });
  return bar;
}

/** The native function or system call that has most of a line's time, unless that is very little. */
function mostlyIn({ inside, own, busy }) {
  const isMarker = ([name]) => name.startsWith("[");
  const large = [...inside].filter(([, time]) => time >= LEAST_INSIDE * own);
  const [most] = large.sort((a, b) => isMarker(a) - isMarker(b) || b[1] - a[1]);
  const threads = busy >= 1.25 * own ? `, ${(busy / own).toFixed(1)} threads (inferred)` : "";
  return most ? `${most[0]} ${Math.round((100 * most[1]) / own)}%${threads}` : "";
}

function myColumns({ amount, isMemory }, rows, sum) {
  const longest = rows.reduce((most, row) => Math.max(most, row.own), 0);
  const share = (row) => make("div", "named", make("b", "figure", percent(row.own / sum)), splitBar(row, longest, sum));
  const waitOf = (row) => row.parts.at(-1);
  return [
    { title: `Share of ${amount(sum)}`, className: "wide", cell: share },
    ...(rows.some(waitOf) && !isMemory ? [{ ...CPU_WAIT, cell: (row) => (waitOf(row) ? percent(waitOf(row) / sum) : "") }] : []),
    { title: "Line", cell: (row) => named(row.item, true) },
    { title: "Mostly in", className: "inside", cell: (row) => titled(make("span", "mono", mostlyIn(row)), mostlyIn(row)) },
  ];
}

const lastName = ({ name }) => name.split(".").at(-1);

class SourcePane {
  constructor({ facts }, onLine, onListing) {
    Object.assign(this, { listings: facts.mine.listings, cell: facts.cell, onLine });
    this.files = [...new Set(this.listings.map(({ file }) => file))];
    byId("source-section").hidden = !this.listings.length;
    byId("graphs").classList.toggle("pair", this.listings.length > 0);
    fill("file", this.files.map((file, i) => [file, i]));
    byId("file").hidden = this.files.length < 2;
    byId("file").addEventListener("change", () => onListing(this.hottest(({ file }) => file === this.files[byId("file").value])));
  }

  /** The listing that has a label's line, or -1. */
  listingFor(label) {
    const { kind, file, line } = label;
    const has = (each) => each.kind === kind && each.file === file && (!line || each.first === line || each.rows.some(([n]) => n === line));
    const named = this.listings.findIndex((each) => has(each) && lastName(label) === lastName(each));
    return named >= 0 || !line ? named : this.listings.findIndex(has);
  }

  /** Of the listings that pass a test, the one with the most time in the present selection, or -1. */
  hottest(test) {
    const sum = ({ rows }, key) => rows.reduce((sum, [, line]) => sum + (this.times[line]?.[key] ?? 0), 0);
    const found = this.listings.flatMap((each, index) => (test(each) ? [[index, sum(each, "own"), sum(each, "total")]] : []));
    return found.sort((a, b) => b[1] - a[1] || b[2] - a[2])[0]?.[0] ?? -1;
  }

  /** Without a choice it shows the notebook's cell that was profiled, or else the hottest function. */
  usual() {
    const hasTime = ({ rows }) => rows.some(([, line]) => this.times[line]?.total);
    const cell = this.hottest((each) => each.file === this.cell && hasTime(each));
    return cell >= 0 ? cell : this.hottest(({ isScript }) => isScript);
  }

  show(chosen, { times, sum }, picked) {
    this.times = times;
    const index = this.listings[chosen] ? chosen : this.usual();
    const listing = this.listings[index];
    if (!listing) return;
    const pane = byId("source");
    byId("source-name").textContent = this.files.length < 2 ? `${listing.name} (${listing.file})` : listing.name;
    byId("file").value = this.files.indexOf(listing.file);
    // A name like <dynamic-code> may stand for many files, so only that function is shown.
    const isBeside = (each) => each.file === listing.file && each.lack === listing.lack && (each === listing || !each.file.startsWith("<"));
    const ofFile = this.listings.filter(isBeside);
    const lines = [...new Map(ofFile.flatMap(({ rows }) => rows).map((row) => [row[0], row])).values()].sort((a, b) => a[0] - b[0]);
    const [own] = listing.rows.filter(([, line]) => line >= 0).sort(([, a], [, b]) => times[b].own - times[a].own || times[b].total - times[a].total);
    const longest = lines.reduce((most, [, line]) => Math.max(most, times[line]?.own ?? 0), 0) || 1;
    let [last, hottest, marked] = [0, null, null];
    const rows = lines.map(([number, line, tokens]) => {
      const time = times[line]?.total ? times[line] : null;
      const text = make("code", "", ...tokens.map(([ink, text]) => (ink ? make("span", ink, text) : text)));
      const shares = ["total", "own"].map((key) => make("span", `figure ${key}`, time?.[key] ? percent(time[key] / sum) : ""));
      const bar = time ? splitBar(time, longest, sum) : make("span", "");
      const row = make("div", last && number > last + 1 ? "code after-gap" : "code", ...shares, bar, make("span", "number", number || "?"), text);
      last = number;
      if (!time) return row;
      row.title = mostlyIn(time);
      row.classList.add("sampled");
      row.style.setProperty("--heat", percent((0.22 * time.own) / longest));
      row.addEventListener("click", () => this.onLine(time));
      if (number === own?.[0]) (hottest = row).classList.add("hottest");
      if (picked?.file === listing.file && picked.line === number) (marked = row).setAttribute("aria-current", "true");
      return row;
    });
    const headings = [["Total", "Including the calls that the line makes to your own functions"], ["Own", "Without calls to your own functions, as in the table My lines"]];
    const head = make("div", "code headings", ...headings.map(([name, hint]) => titled(make("span", "figure", name), hint)));
    const scrolled = pane.scrollTop;
    pane.replaceChildren(...(listing.lack ? [make("p", "lack", `${listing.file} ${listing.lack}.`)] : []), make("div", "", head, ...rows));
    pane.scrollTop = scrolled;
    const wanted = marked ?? (index === this.shown ? null : hottest);
    const isInView = wanted && wanted.offsetTop >= scrolled + 20 && wanted.offsetTop + 20 <= scrolled + pane.clientHeight;
    if (wanted && !isInView) pane.scrollTop = wanted.offsetTop - pane.clientHeight / 2;
    this.shown = index;
  }
}
