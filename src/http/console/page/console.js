// @ts-check
// All that comes from the cluster is put into the page as text nodes, and never as markup.

/**
 * @typedef {{id: number, address: string, rack: string | null, fenced: boolean, replicas: number, leaders: number}} Broker
 * @typedef {{id: number, lag: number | null, behind_ms: number | null}} Voter
 * @typedef {{error: string} | {leader: number, term: number, voters: Voter[]}} Quorum
 * @typedef {{name: string, internal: boolean, partitions: number, offline: number, under_replicated: number}} Summary
 * @typedef {{time_ms: number, topic: string, partitions: number[], previous: number, leader: number, epoch: number, kind: string, cause: string}} Election
 * @typedef {{cluster_id: string, node: number, brokers: Broker[], quorum: Quorum, topics: Summary[], elections: Election[], bytes_in: number, bytes_out: number}} Cluster
 * @typedef {{id: number, end: number | null, isr: boolean, elr: boolean}} Replica
 * @typedef {{index: number, leader: number | null, epoch: number, start: number | null, watermark: number | null, replicas: Replica[]}} Partition
 * @typedef {{name: string, count: number, page: number, written: number | null, partitions: Partition[]}} Topic
 * @typedef {{count: number, complete: boolean, groups: {id: string, state: string, protocol: string, lag: number | null}[]}} Groups
 * @typedef {{offset: number, time_ms: number, key: string | null, value: string | null, headers: [string, string | null][]}} Entry
 * @typedef {{start: number, end: number, from: number, page: number, records: Entry[] | null}} Records
 * @typedef {Node | string} Child
 */

const PERIOD_MS = 1000;
const PATIENCE_MS = 10000;
const CHART_POINTS = 90;
const MAX_LISTED_TOPICS = 200;
const MAX_BEHIND_MS = 3000;

const state = {
  topic: "",
  first: 0,
  page: 0,
  /** @type {Summary[]} */ topics: [],
  /** @type {Records | null} */ records: null,
  browsed: "",
};

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {Child[]} children */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** Leaves what is unchanged alone, so that a selection or a click survives. @param {string} id @param {Child[]} children */
function show(id, ...children) {
  const [old, draft] = [byId(id), make("div", "", ...children)];
  if (old.innerHTML !== draft.innerHTML) old.replaceChildren(...draft.childNodes);
}

/** @param {string[]} headings @param {Child[][]} rows @param {string} empty */
function table(headings, rows, empty) {
  if (!rows.length) return make("p", "quiet", empty);
  const head = make("tr", "", ...headings.map((it) => make("th", "", it)));
  return make("table", "", head, ...rows.map((row) => make("tr", "", ...row.map((it) => make("td", "", it)))));
}

/** @param {number | null} number */
const count = (number) => (number === null ? "–" : number.toLocaleString("en"));
/** @param {string} tone @param {string} words */
const toned = (tone, words) => make("span", tone, words);
/** @param {string | null} text */
const literal = (text) => (text === null ? toned("quiet", "null") : make("code", "", text));
/** @param {unknown} error */
const explained = (error) => make("p", "bad", error instanceof Error ? error.message : String(error));

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {string} route @param {Record<string, string>} query @returns {Promise<any>} */
async function ask(route, query = {}) {
  // A page that was opened with a name and a password in its address may not repeat them.
  const url = `${location.origin}${location.pathname}api/${route}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("This node does not answer. Trying again…");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

/** The rate at which a total grows. */
class Chart {
  /** @param {string} id @param {(rate: number) => string} format */
  constructor(id, format) {
    this.id = id;
    this.format = format;
    this.title = "";
    /** @type {number[]} */ this.rates = [];
    /** @type {[number, number] | null} */ this.last = null;
  }

  /** @param {string} title @param {number | null} total */
  add(title, total) {
    if (title !== this.title) [this.title, this.rates, this.last] = [title, [], null];
    const now = performance.now();
    if (total !== null) {
      if (this.last) this.rates.push((Math.max(0, total - this.last[1]) * 1000) / (now - this.last[0]));
      [this.rates, this.last] = [this.rates.slice(-CHART_POINTS), [now, total]];
    }
    const peak = Math.max(0, ...this.rates);
    const step = 100 / Math.max(this.rates.length - 1, 1);
    const line = this.rates.map((rate, at) => `${at * step},${29 - (27 * rate) / (peak || 1)}`).join(" ");
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    svg.setAttribute("viewBox", "0 0 100 30");
    svg.setAttribute("preserveAspectRatio", "none");
    for (const [tag, points] of [["polygon", `0,30 ${line} 100,30`], ["polyline", line]]) {
      svg.appendChild(document.createElementNS(svg.namespaceURI, tag)).setAttribute("points", points);
    }
    const words = `${this.format(this.rates.at(-1) ?? 0)}/s, peak ${this.format(peak)}/s`;
    show(this.id, make("p", "", toned("quiet", title), words), svg);
  }
}

const charts = {
  records: new Chart("chart-records", (rate) => count(Math.round(rate))),
  in: new Chart("chart-in", size),
  out: new Chart("chart-out", size),
};

/** @param {Cluster} cluster */
function showVerdict({ brokers, quorum, topics }) {
  /** @type {[number, string][]} */
  const faults = [
    [brokers.filter((it) => it.fenced).length, "down"],
    [topics.reduce((sum, it) => sum + it.offline, 0), "offline"],
    [topics.reduce((sum, it) => sum + it.under_replicated, 0), "under-replicated"],
  ];
  const words = faults.flatMap(([number, what], at) =>
    number ? [`${count(number)} ${at ? "partition" : "broker"}${number > 1 ? "s" : ""} ${what}`] : [],
  );
  if ("error" in quorum && quorum.error.startsWith("No active")) words.unshift("No quorum");
  show("verdict", words.length ? toned("bad", words.join(" · ")) : toned("good", "Healthy"));
}

/** @param {Cluster} cluster */
function showNodes({ brokers, quorum }) {
  const rows = brokers.map((it) => [
    String(it.id),
    it.fenced ? toned("bad", "down") : toned("good", "up"),
    it.rack === null ? it.address : `${it.address} (${it.rack})`,
    count(it.leaders),
    count(it.replicas),
  ]);
  show("brokers", table(["Id", "State", "Address", "Leads", "Replicas"], rows, "None."));
  if ("error" in quorum) return show("quorum", make("p", "quiet", quorum.error));
  const voters = quorum.voters.map((it) => {
    const isDown = brokers.some((broker) => broker.id === it.id && broker.fenced);
    const isSound = !isDown && it.behind_ms !== null && it.behind_ms <= MAX_BEHIND_MS;
    const role = it.id === quorum.leader ? `leader in term ${quorum.term}` : "follower";
    return [String(it.id), isSound ? toned("good", role) : toned("bad", "out of touch"), count(it.lag)];
  });
  show("quorum", table(["Voter", "State", "Records behind"], voters, "None."));
}

function showTopics() {
  const matching = state.topics.filter((it) => it.name.includes(byId("filter").value));
  const links = matching.slice(0, MAX_LISTED_TOPICS).map((it) => {
    const link = make("a", "", it.name, toned(it.offline || it.under_replicated ? "bad" : "quiet", count(it.partitions)));
    link.setAttribute("href", `#${it.name}`);
    if (it.name === state.topic) link.setAttribute("aria-current", "true");
    return link;
  });
  const more = matching.length - links.length;
  const note = links.length ? (more ? `${count(more)} more` : "") : "None. Try: tidemark topic create events";
  show("topics", ...links, make("p", "quiet", note));
}

/** @param {Election[]} elections */
function showElections(elections) {
  /** @type {Record<string, string>} */
  const kinds = { isr: "the ISR", elr: "the ELR", unclean: "outside, uncleanly", none: "–" };
  const rows = elections.map((it) => [
    new Date(it.time_ms).toLocaleTimeString("en-GB"),
    `${it.topic}-${it.partitions[0]}${it.partitions.length > 1 ? ` and ${it.partitions.length - 1} more` : ""}`,
    [it.previous, it.leader].map((id) => (id < 0 ? "none" : id)).join(" → "),
    String(it.epoch),
    kinds[it.kind] ?? it.kind,
    it.cause,
  ]);
  show("elections", table(["Time", "Partition", "Leader", "Epoch", "From", "Reason"], rows, "None since the controllers started."));
}

async function refreshCluster() {
  /** @type {Cluster} */
  const cluster = await ask("cluster");
  document.body.classList.remove("stale");
  show("identity", `cluster ${cluster.cluster_id}, seen from node ${cluster.node}`);
  state.topics = cluster.topics.sort((one, other) => Number(one.internal) - Number(other.internal));
  choose();
  showVerdict(cluster);
  showNodes(cluster);
  showElections(cluster.elections);
  charts.in.add(`Written to node ${cluster.node}`, cluster.bytes_in);
  charts.out.add(`Read from node ${cluster.node}`, cluster.bytes_out);
}

/** The bars show the log's last stretch, so that a lag of a few records can be seen. @param {Partition} partition */
function picture({ index, leader, epoch, start, watermark, replicas }) {
  const known = [watermark, ...replicas.map((it) => it.end)].filter((it) => it !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const from = Math.min(least, Math.max(start ?? 0, least - Math.max(most - least, 20)));
  /** @param {number} offset */
  const percent = (offset) => `${most > from ? (100 * (offset - from)) / (most - from) : 0}%`;
  const rows = replicas.map((it) => {
    const role = it.id === leader ? "leader" : it.isr ? "isr" : it.elr ? "elr" : "out";
    const [bar, mark] = [make("div", "bar"), make("div", "mark")];
    bar.style.width = it.end === null ? "0" : percent(it.end);
    mark.style.left = percent(watermark ?? from);
    const track = make("div", "track", bar, watermark === null ? "" : mark);
    const name = toned(`key ${role}`, `${it.id} ${role === "leader" || role === "out" ? role : role.toUpperCase()}`);
    return make("div", `replica ${role}`, name, track, it.end === null ? toned("bad", "no answer") : toned("", count(it.end)));
  });
  const facts = leader === null ? toned("bad", "no leader") : toned("quiet", `epoch ${epoch} · watermark ${count(watermark)}`);
  return make("div", "partition", make("h3", "", `#${index}`, facts), ...rows);
}

async function refreshTopic() {
  const [name, first] = [state.topic, state.first];
  if (!name) return show("partitions");
  /** @type {Topic} */
  const topic = await ask("topic", { name, first: String(first) });
  if (name !== state.topic || first !== state.first) return;
  state.page = topic.page;
  byId("pager").hidden = topic.count <= topic.page;
  byId("earlier").disabled = first === 0;
  byId("later").disabled = first + topic.page >= topic.count;
  show("partitions", ...topic.partitions.map(picture));
  charts.records.add(`Records into ${name}`, topic.written);
}

async function refreshGroups() {
  /** @type {Groups} */
  const all = await ask("groups");
  const rows = all.groups.map((it) => [literal(it.id), it.state, it.protocol, count(it.lag)]);
  const more = all.count > rows.length ? `${count(all.count - rows.length)} more lag less. ` : "";
  const note = make("p", "quiet", more, all.complete ? "" : "Some brokers have not answered.");
  show("groups", table(["Group", "State", "Protocol", "Lag"], rows, "None."), note);
}

/** Without an offset, the latest records are followed. */
async function refreshRecords() {
  const query = { topic: state.topic, partition: byId("partition").value, offset: byId("offset").value };
  const asked = JSON.stringify(query);
  if (!query.topic) return show("records");
  if (query.offset && asked === state.browsed) return;
  /** @type {Records} */
  const page = await ask("records", { ...query, known_end: asked === state.browsed ? String(state.records?.end) : "" });
  if (!page.records || query.topic !== state.topic || query.offset !== byId("offset").value) return;
  [state.records, state.browsed] = [page, asked];
  const rows = page.records.map((it) => [
    count(it.offset),
    it.time_ms < 0 || it.time_ms > 8e15 ? "–" : new Date(it.time_ms).toISOString(),
    literal(it.key),
    literal(it.headers.map(([key, value]) => `${key}=${value}`).join(" ")),
    literal(it.value),
  ]);
  show("range", page.end > page.start ? `The log has offsets ${count(page.start)} to ${count(page.end - 1)}.` : "");
  show("records", table(["Offset", "Time", "Key", "Headers", "Value"], rows.reverse(), "No records here."));
}

const panels = {
  topic: () => refreshTopic().catch((error) => show("partitions", explained(error))),
  groups: () => refreshGroups().catch((error) => show("groups", explained(error))),
  records: () =>
    refreshRecords().catch((error) => {
      state.browsed = "";
      show("records", explained(error));
    }),
  cluster: () =>
    refreshCluster().catch((error) => {
      document.body.classList.add("stale");
      show("verdict", toned("bad", error.message));
    }),
};

/** The topic in the address, or else the first. */
function choose() {
  const name = location.hash.slice(1) || (state.topics[0]?.name ?? "");
  const hasChanged = name !== state.topic;
  if (hasChanged) {
    [state.topic, state.first, byId("partition").value, byId("offset").value] = [name, 0, "0", ""];
    show("topic-name", name && `of ${name}`);
    panels.topic();
    panels.records();
  }
  showTopics();
}

/** A slow answer is asked for less often, so that a large cluster is not kept busy. @param {() => Promise<void>} refresh */
async function follow(refresh) {
  for (;;) {
    const start = performance.now();
    if (!document.hidden) await refresh();
    const pause = Math.max(PERIOD_MS, Math.min(4 * (performance.now() - start), 5 * PERIOD_MS));
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/** @param {number | null} offset */
function browse(offset) {
  [byId("offset").value, state.browsed] = [offset === null ? "" : String(offset), ""];
  panels.records();
}

/** @param {number} pages */
function turn(pages) {
  state.first = Math.max(0, state.first + pages * state.page);
  panels.topic();
}

addEventListener("hashchange", choose);
byId("filter").oninput = showTopics;
byId("pager").hidden = true;
byId("earlier").onclick = () => turn(-1);
byId("later").onclick = () => turn(1);
byId("older").onclick = () => state.records && browse(Math.max(state.records.start, state.records.from - state.records.page));
byId("newer").onclick = () => {
  const next = (state.records?.records?.at(-1)?.offset ?? Infinity) + 1;
  browse(next < (state.records?.end ?? 0) ? next : null);
};
byId("browse").onsubmit = (event) => {
  event.preventDefault();
  browse(byId("offset").value ? Number(byId("offset").value) : null);
};
Object.values(panels).forEach(follow);
