// The drains, each on a time axis that it shares with those that it overlaps.

const RECEIVERS_NAMED = 3;

const drainLimit = new RowLimit("drains", ROWS);
// The ids of the drains that show all of their receivers.
const expandedDrains = new Set();

const drainKey = (drain) => `drain ${drain.id}`;
const firmness = (drain) => (drain.deadline_is_firm ? "firm" : "assumed");
const endOf = (drain, now) => Math.max(drain.finished_at ?? now, drain.deadline ?? 0);

// The newest wave comes first.
function wavesOf(drains, now) {
  const waves = [];
  for (const drain of [...drains].sort((a, b) => a.noticed_at - b.noticed_at)) {
    if (!(drain.noticed_at <= waves[0]?.busyUntil)) {
      waves.unshift({ start: drain.noticed_at, end: 0, busyUntil: 0, drains: [] });
    }
    const wave = waves[0];
    wave.drains.push(drain);
    wave.end = Math.max(wave.end, endOf(drain, now), wave.start + 0.01);
    wave.busyUntil = Math.max(wave.busyUntil, drain.finished_at ?? Infinity, drain.noticed_at + 10);
  }
  return waves;
}

function axis(wave) {
  const span = wave.end - wave.start;
  const steps = [0.005, 0.02, 0.05, 0.1, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 900, 3600];
  const step = steps.find((seconds) => span / seconds <= 5) ?? span / 4;
  const ticks = [];
  for (let n = 0; n * step < span * 0.85; n++) {
    ticks.push(el("span.tick", { style: `left:${percent((n * step) / span)}` }, n ? duration(n * step) : "0"));
  }
  return el("div.row.wave", { "data-key": `wave ${wave.drains[0].id}` }, el("span", {}, dateAndTime(wave.start)),
    el("div.track", { "aria-hidden": true }, ...ticks), el("span", {}, count(wave.drains.length, "drain")));
}

function timeline(drain, worker, wave, now) {
  const at = (time) => percent((time - wave.start) / (wave.end - wave.start));
  const mark = (kind, time) => el(`i.${kind}`, { style: `left:${at(time)}` });
  const bar = (kind, from, to) => el(`i.${kind}`, { style: `left:${at(from)};width:${at(wave.start + Math.min(to, wave.end) - from)}` });
  const end = drain.finished_at ?? now;
  const planned = worker?.state === "holding" && worker.starts_at;
  return el("div.track", { "aria-hidden": true },
    drain.deadline > end && bar("spare", end, drain.deadline),
    bar("hold", drain.noticed_at, drain.first_byte_at ?? end),
    planned && bar("hold.planned", now, planned),
    planned && bar("transfer.planned", planned, planned + drain.estimated_seconds),
    drain.first_byte_at && bar("transfer", drain.first_byte_at, end),
    drain.deadline && mark("deadline", drain.deadline),
    drain.outcome === "running" && mark("now", now));
}

// Says in words what the timeline draws.
function timing(drain, worker, now) {
  const end = drain.finished_at ?? now;
  const parts = [
    `held ${duration((drain.first_byte_at ?? end) - drain.noticed_at)}`,
    drain.first_byte_at && `${drain.finished_at ? "sent in" : "sending for"} ${duration(end - drain.first_byte_at)}`,
    worker?.state === "holding" && drain.estimated_seconds !== null && `needs ${duration(drain.estimated_seconds)} to send`,
    drain.outcome === "complete" && drain.deadline > end && `${duration(drain.deadline - end)} to spare`,
  ];
  return el("small.faint", {}, parts.filter(Boolean).join(", "));
}

// A report is history. Whether its objects are still missing is up to `losses`.
function partialLabel(drain, missing) {
  const report = `lost ${size(drain.lost_bytes)}, saved ${drain.saved_bytes ? size(drain.saved_bytes) : "nothing"}`;
  if (missing === undefined) return el("span", {}, `${report}; not listed as lost now`);
  return el("span.bad", {}, missing === drain.lost_bytes ? report : `${report}; ${size(missing)} is lost now`);
}

function outcomeLabel(drain, worker, missing, now) {
  if (drain.outcome === "cancelled") return el("span.faint", {}, "notice withdrawn");
  if (drain.outcome === "complete") return el("span.good", {}, `saved ${size(drain.saved_bytes)}, lost nothing`);
  if (drain.outcome === "partial") return worker ? el("span", {}, `saved ${size(drain.saved_bytes)} so far`) : partialLabel(drain, missing);
  const [safe, total] = [size(drain.safe_bytes), size(drain.safe_bytes + drain.remaining_bytes)];
  const left = drain.deadline ? `, ${duration(drain.deadline - now)} left (${firmness(drain)})` : "";
  if (worker?.state === "holding") return el("span.warn", {}, `holding ${total}, ${safe} safe${left}`);
  return el("span", {}, `${safe} of ${total} safe${left}`);
}

// The largest shares come first, after the receivers that match the search.
function receivers(drain, query) {
  const misses = (name) => !name.toLowerCase().includes(query);
  const all = Object.entries(drain.sent_to).sort(([a, x], [b, y]) => misses(a) - misses(b) || y - x);
  const total = sum(all, ([, bytes]) => bytes);
  const expanded = expandedDrains.has(drain.id);
  const item = ([name, bytes]) => el("li", { "data-key": name }, `to ${name} `,
    el("span.share", {}, `(${size(bytes)}${all.length > 1 && total ? `, ${Math.round((100 * bytes) / total)}%` : ""})`));
  const toggle = () => (expanded ? expandedDrains.delete(drain.id) : expandedDrains.add(drain.id));
  return all.length > 0 && el("div.receivers", { "data-key": "receivers" },
    el("ul.faint", {}, ...(expanded ? all : all.slice(0, RECEIVERS_NAMED)).map(item)),
    all.length > RECEIVERS_NAMED &&
      button("all", expanded ? "Show fewer receivers" : `Show all ${count(all.length, "receiver")}`, toggle, { "aria-expanded": expanded }));
}

function restarts(drain) {
  const parts = [[drain.restarted_tasks, "task"], [drain.restarted_shuffles, "shuffle"]].filter(([n]) => n > 0);
  return parts.length > 0 &&
    el("small.warn.wide", { "data-key": "restarts" }, `${parts.map(([n, noun]) => count(n, noun)).join(" and ")} started again`);
}

function drainRows(drains, { status, open, now, query }) {
  const workers = new Map(status.workers.map((worker) => [worker.name, worker]));
  const missing = new Map();
  for (const loss of status.losses) missing.set(loss.drain, (missing.get(loss.drain) ?? 0) + loss.lost_bytes);
  const isOpen = (drain) => open.get(drain.worker) === drain;
  const row = (drain, wave) => {
    const worker = isOpen(drain) ? workers.get(drain.worker) : null;
    return el("div.row.drain", { "data-key": drainKey(drain) },
      el("div", {}, el("span.name", {}, drain.worker), el("small.faint", {}, `drain ${drain.id}, from ${drain.source}`)),
      el("div", {}, timeline(drain, worker, wave, now), timing(drain, worker, now)),
      el("div", {}, ...shortfallLabels(isOpen(drain) && drain), outcomeLabel(drain, worker, missing.get(drain.id), now), receivers(drain, query)),
      drain.outcome === "partial" && !isOpen(drain) && el(`small.${missing.has(drain.id) ? "bad" : "faint"}.wide`, { "data-key": "cause" },
        `${count(drain.lost_objects, "object")} lost: ${drain.lost_because}`),
      restarts(drain));
  };

  // The rows that are cut are the oldest of those that need no attention.
  const urgency = (drain) => (isOpen(drain) ? (shortfallsOf(drain).length ? 0 : 2) : missing.has(drain.id) ? 1 : 3);
  const shown = new Set(drainLimit.take([...drains].sort((a, b) => urgency(a) - urgency(b) || b.id - a.id), drainKey));
  const rows = wavesOf(drains, now).flatMap((wave) => {
    const listed = wave.drains.filter((drain) => shown.has(drain));
    return listed.length ? [axis(wave), ...listed.map((drain) => row(drain, wave))] : [];
  });
  return rows.length ? [...rows, drainLimit.moreButton(drains.length)] : [el("p.faint", {}, "No drains so far.")];
}
