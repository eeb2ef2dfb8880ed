"use strict";

const ROWS = 20;
const POLL_MS = 500;
const TIMEOUT_MS = 5000;
const RECEIVERS_NAMED = 3;
const KEYS_NAMED = 5;

const shown = { drains: ROWS, workers: ROWS };
let latest = null;

const byId = (id) => document.getElementById(id);
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * Math.min(1, Math.max(0, share))).toFixed(2)}%`;

function size(bytes) {
  const units = ["B", "KB", "MB", "GB", "TB", "PB"];
  const step = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** step).toFixed(step ? 1 : 0)} ${units[step]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return hours ? `${hours}h${minutes}m` : `${minutes}m${whole % 60}s`;
}

// Strings become text nodes, so a name or a key is never read as markup.
function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

// Leaves what has not changed in place, so that a selection or a tooltip survives the update.
function update(parent, children) {
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

function offerMore(kind, total) {
  const button = byId(`more-${kind}`);
  button.hidden = total <= shown[kind];
  button.textContent = `Show more (${shown[kind]} of ${total.toLocaleString("en")})`;
}

const wouldLose = (worker) => worker.if_noticed_now?.lost_bytes ?? 0;
const isExposed = (worker) => wouldLose(worker) > 0 || worker.cannot_see_notices !== null;
const isBehind = (part) => ["no_room", "immovable", "parked"].includes(part.cause);
const holding = (worker) => size(worker.bytes) + (worker.bucket ? "" : ` of ${size(worker.memory)}`);
const fullness = (worker) => worker.bytes / Math.max(1, worker.memory);

// The totals

function tiles({ workers, machines, drains, losses: unnoticed }) {
  const tile = (title, figure, tone, note) =>
    el("div.card", {}, el("span.faint", {}, title), el(`b.${tone}`, {}, figure), el("span.faint", {}, note));
  const leaving = workers.filter((worker) => worker.state !== "running").length;
  const exposed = workers.filter(isExposed).length;
  const partial = drains.filter((drain) => drain.outcome === "partial").length;
  return [
    tile("Workers", workers.length.toLocaleString("en"), "", `${leaving} leaving, ${machines.pending} on the way`),
    tile("Data held", size(sum(workers, (w) => w.bytes)), "", `of ${size(sum(workers, (w) => (w.bucket ? 0 : w.memory)))}${workers.some((w) => w.bucket) ? " and a bucket" : ""}`),
    exposed
      ? tile("If one is noticed now", `${exposed} exposed`, "bad", "data could be lost")
      : tile("If one is noticed now", "Safe", "good", "all would be saved"),
    tile("Saved", size(sum(drains, (d) => d.saved_bytes)), "", `in ${count(drains.length, "drain")}`),
    tile("Lost", size(sum([...drains, ...unnoticed], (one) => one.lost_bytes)), partial || unnoticed.length ? "bad" : "good",
      `in ${count(partial, "drain")}${unnoticed.length ? `, and with ${count(unnoticed.length, "worker")} that had no notice` : ""}`),
  ];
}

function protectionLines({ workers, protection, losses: unnoticed }) {
  const total = (read) => size(sum(workers, read));
  const lines = [
    protection.mode !== "off" && el("p", {},
      `Protection is ${protection.mode}: ${total((w) => w.spare_bytes)} of spare copies, ${total((w) => w.unprotected_bytes)} unprotected.`),
    protection.recommended_because && el("p.warn", {},
      `This fleet needs protect = "${protection.recommended}", since ${protection.recommended_because}.`),
    ...unnoticed.slice(-ROWS).reverse().map((loss) => el("p.bad", {},
      `${loss.worker} went without notice, and lost ${size(loss.lost_bytes)} in ${count(loss.lost_objects, "object")}${namedKeys(loss)}.`)),
  ];
  return lines.filter(Boolean);
}

// The drains

const firmness = (drain) => (drain.deadline_is_firm ? "firm" : "assumed");
const endOf = (drain, now) => Math.max(drain.finished_at ?? now, drain.deadline ?? 0);

// Drains that overlap share a time axis. The newest wave comes first.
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
  const steps = [0.005, 0.02, 0.1, 0.5, 1, 2, 5, 10, 20, 30, 60, 300, 900, 3600];
  const step = steps.find((seconds) => span / seconds <= 7) ?? span / 4;
  const ticks = [];
  for (let n = 0; n * step < span * 0.92; n++) {
    ticks.push(el("span.tick", { style: `left:${percent((n * step) / span)}` }, n ? duration(n * step) : "0"));
  }
  const when = new Date(wave.start * 1000).toLocaleString("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
  return el("div.row.wave", {}, el("span", {}, when), el("div.track", {}, ...ticks),
    el("span", {}, count(wave.drains.length, "drain")));
}

function timeline(drain, worker, wave, now) {
  const at = (time) => percent((time - wave.start) / (wave.end - wave.start));
  const mark = (kind, time, title) => el(`i.${kind}`, { style: `left:${at(time)}`, title });
  const bar = (kind, from, to, title) => el(`i.${kind}`, {
    style: `left:${at(from)};width:${at(wave.start + to - from)}`,
    title: `${title} ${duration(to - from)}`,
  });
  const end = drain.finished_at ?? now;
  const planned = worker?.state === "holding" && worker.starts_at;
  return el("div.track", {},
    drain.deadline > end && bar("spare", end, drain.deadline, "left:"),
    bar("hold", drain.noticed_at, drain.first_byte_at ?? end, "held for"),
    planned && bar("hold.planned", now, planned, "holds for up to"),
    planned && bar("transfer.planned", planned, planned + drain.estimated_seconds, "should take"),
    drain.first_byte_at && bar("transfer", drain.first_byte_at, end, "sent for"),
    drain.deadline && mark("deadline", drain.deadline, `${firmness(drain)} deadline, after ${duration(drain.deadline - drain.noticed_at)}`),
    drain.outcome === "running" && mark("now", now, "now"));
}

// A report counts every early copy that was made. The leaver's own size bounds those that still count.
function safeBytes(drain, worker) {
  if (worker && latest.status.protection.mode !== "off") return Math.max(0, worker.bytes - worker.unprotected_bytes);
  const uncounted = Math.max(0, (worker?.bytes ?? 0) - drain.saved_bytes - drain.remaining_bytes);
  return drain.saved_bytes + Math.min(drain.copied_early_bytes, uncounted);
}

function outcomeLabel(drain, worker, now) {
  const saved = size(drain.saved_bytes);
  if (drain.outcome === "cancelled") return el("span.faint", {}, "notice withdrawn");
  if (drain.outcome === "partial") return el("span.bad", {}, `lost ${size(drain.lost_bytes)}, saved ${drain.saved_bytes ? saved : "nothing"}`);
  if (drain.outcome === "complete") return el("span.good", {}, `saved ${saved}, lost nothing`);
  const safe = safeBytes(drain, worker);
  const total = size(safe + drain.remaining_bytes);
  const left = drain.deadline ? `, ${duration(drain.deadline - now)} left (${firmness(drain)})` : "";
  if (worker?.state === "holding") return el("span.warn", {}, `holding ${total}, ${size(safe)} safe${left}`);
  return el("span", {}, `${size(safe)} of ${total} safe${left}`);
}

function receivers(drain) {
  const all = Object.entries(drain.sent_to).sort((a, b) => b[1] - a[1]).map(([name, bytes]) => `${name} (${size(bytes)})`);
  const more = all.length > RECEIVERS_NAMED ? ` and ${all.length - RECEIVERS_NAMED} more` : "";
  return all.length > 0 && el("small.faint", { title: all.join("\n") }, `to ${all.slice(0, RECEIVERS_NAMED).join(", ")}${more}`);
}

function namedKeys({ lost_keys, lost_objects }) {
  const keys = lost_keys.slice(0, KEYS_NAMED);
  return keys.length ? ` (${keys.join(", ")}${lost_objects > keys.length ? ", …" : ""})` : "";
}

function losses(drain) {
  return drain.outcome === "partial" &&
    el("small.bad.wide", {}, `${count(drain.lost_objects, "object")} lost${namedKeys(drain)}: ${drain.lost_because}`);
}

function restarts(drain) {
  const parts = [[drain.restarted_tasks, "task"], [drain.restarted_shuffles, "shuffle"]].filter(([n]) => n > 0);
  return parts.length > 0 && el("small.warn.wide", {}, `${parts.map(([n, noun]) => count(n, noun)).join(" and ")} started again`);
}

function drainRows(drains, workers, now) {
  const live = new Map(workers.map((worker) => [worker.name, worker]));
  const urgency = (drain) => ({ partial: 0, running: 1 })[drain.outcome] ?? 2;
  const rows = [];
  let room = shown.drains;
  for (const wave of wavesOf(drains, now)) {
    if (room <= 0) break;
    // Where a wave does not fit, its losses and open drains must not be the rows that are cut.
    if (wave.drains.length > room) wave.drains.sort((a, b) => urgency(a) - urgency(b));
    rows.push(axis(wave));
    for (const drain of wave.drains.slice(0, room)) {
      const worker = drain.outcome === "running" ? live.get(drain.worker) : null;
      rows.push(el("div.row.drain", {},
        el("div", {}, el("span.name", { title: drain.worker }, drain.worker), el("small.faint", {}, `drain ${drain.id}, from ${drain.source}`)),
        timeline(drain, worker, wave, now),
        el("div", {}, outcomeLabel(drain, worker, now), receivers(drain)),
        losses(drain), restarts(drain)));
    }
    room -= wave.drains.length;
  }
  return rows.length ? rows : [el("p.faint", {}, "No drains to show.")];
}

// The workers

function forecastLabel(worker, now) {
  const forecast = worker.if_noticed_now;
  if (worker.suspect) return el("span.warn", {}, "suspect: not heard from");
  if (worker.state === "holding") {
    return el("span.warn", {}, worker.starts_at ? `holding, sends within ${duration(worker.starts_at - now)}` : "holding");
  }
  if (!forecast) return el("span", {}, worker.state !== "running" ? worker.state : worker.bucket ? "parks data in a bucket" : "parks data on disk");
  if (forecast.lost_bytes) return el("span.bad", {}, `would lose ${size(forecast.lost_bytes)} if noticed now`);
  const notice = forecast.notice_seconds === null ? "" : ` of its ${duration(forecast.notice_seconds)}`;
  return el("span.good", {}, `could be saved in ${duration(forecast.estimated_seconds)}${notice}`);
}

function workerRow(worker, now) {
  const part = (kind, bytes) => el(`i.${kind}`, { style: `width:${percent(bytes / Math.max(1, worker.memory))}` });
  const reserved = worker.reserved ? `, ${size(worker.reserved)} reserved` : "";
  const spare = worker.spare_bytes ? `, ${size(worker.spare_bytes)} of it spare copies` : "";
  const unprotected = latest.status.protection.mode === "off" ? [] : worker.unprotected;
  return el("div.row.worker", {},
    el("div", {}, el("span.name", { title: worker.name }, worker.name), el("small.faint", {}, [worker.bucket, worker.machine, worker.zone].filter(Boolean).join(", "))),
    el("div", {}, el("div.memory", {}, part("held", worker.bytes), part("reserved", worker.reserved)),
      el("small.faint", {}, `${holding(worker)} in ${count(worker.objects, "object")}${spare}${reserved}`)),
    el("div", {}, forecastLabel(worker, now), worker.at_risk && el("small.warn", {}, "at risk of a notice")),
    worker.cannot_see_notices && el("small.bad.wide", {}, `unprotected: cannot see notices from ${worker.cannot_see_notices}`),
    worker.cannot_use_bucket && el("small.bad.wide", {}, `cannot use the bucket: ${worker.cannot_use_bucket}`),
    ...unprotected.map((one) => el(`small.${isBehind(one) ? "warn" : "faint"}.wide`, {}, `${size(one.bytes)} unprotected: ${one.reason}`)));
}

// Those that need attention come first.
function workerRows(workers, now) {
  const urgency = (worker) => (isExposed(worker) ? 0 : worker.state !== "running" ? 1 : worker.at_risk || worker.unprotected.some(isBehind) ? 2 : 3);
  const first = [...workers].sort((a, b) => urgency(a) - urgency(b)).slice(0, shown.workers);
  return first.length ? first.map((worker) => workerRow(worker, now)) : [el("p.faint", {}, "No workers to show.")];
}

// One cell for each worker, for a fleet that has too many for rows.
function fleetMap(workers) {
  if (workers.length <= ROWS) return [];
  return workers.map((worker) => el(`i.${isExposed(worker) ? "exposed" : worker.state}`, {
    style: `--share:${percent(fullness(worker))}`,
    title: `${worker.name}: ${holding(worker)}`,
    "data-name": worker.name,
  }));
}

// The page

function render() {
  if (!latest) return;
  const { status, now } = latest;
  const wanted = byId("filter").value.trim().toLowerCase();
  const matches = (...names) => names.some((name) => name.toLowerCase().includes(wanted));
  const workers = status.workers.filter((worker) => matches(worker.name, worker.machine));
  const drains = status.drains.filter((drain) => matches(drain.worker, ...Object.keys(drain.sent_to)));
  update(byId("tiles"), tiles(status));
  update(byId("protection"), protectionLines(status));
  update(byId("drains"), drainRows(drains, status.workers, now));
  update(byId("map"), fleetMap(workers));
  update(byId("workers"), workerRows(workers, now));
  offerMore("drains", drains.length);
  offerMore("workers", workers.length);
}

function showLink(failure) {
  byId("link").textContent = failure ? `no contact: ${failure}` : "● live";
  byId("link").className = failure ? "bad" : "good";
  document.body.classList.toggle("stale", Boolean(failure));
}

async function poll() {
  try {
    // Not by a relative URL, which fetch refuses if the page's own has a password in it.
    const url = new URL("api/status", location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error((await response.text()).trim());
    latest = { status: await response.json(), now: Number(response.headers.get("Sluice-Time")) };
    render();
    showLink(null);
  } catch (error) {
    showLink(error.message);
  }
  const large = latest && latest.status.workers.length + latest.status.drains.length > 200;
  setTimeout(poll, document.hidden || large ? 4 * POLL_MS : POLL_MS);
}

byId("filter").addEventListener("input", render);
byId("map").addEventListener("click", ({ target }) => {
  byId("filter").value = target.dataset.name ?? "";
  render();
});
for (const kind of Object.keys(shown)) {
  byId(`more-${kind}`).addEventListener("click", () => {
    shown[kind] += 5 * ROWS;
    render();
  });
}
poll();
