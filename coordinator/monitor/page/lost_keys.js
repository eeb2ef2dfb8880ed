// The keys of the losses. The status has the first of each, and api/losses has all. That can be a
// million, so the page asks for them only while they are needed, and only after a change.

const KEYS_IN_STATUS = 100;
// The server may give the same answer for a second.
const KEYS_PAUSE_MS = 1000;

const keyLists = {
  // For each loss's id: its `version`, its sorted `keys`, and the `matches` of the last `query`.
  fetched: new Map(),
  pending: null,
  nextRequestAt: 0,
  failure: null,
};

const versionOf = (loss) => `${loss.at} ${loss.lost_objects} ${loss.lost_bytes}`;
const keyList = (loss) => ({ version: versionOf(loss), keys: loss.lost_keys.map(printable).sort() });
const isCutShort = (loss) => loss.lost_keys.length >= KEYS_IN_STATUS && loss.lost_objects > loss.lost_keys.length;
const hasAllKeys = (loss) => !isCutShort(loss) || keyLists.fetched.get(loss.id)?.version === versionOf(loss);

// The result is shared, and must not be changed. Until `hasAllKeys`, it may be short or outdated.
function keysOf(loss, query = "") {
  const list = (isCutShort(loss) && keyLists.fetched.get(loss.id)) || keyList(loss);
  if (loss.worker.toLowerCase().includes(query)) return list.keys;
  if (list.query !== query) list.matches = list.keys.filter((key) => key.toLowerCase().includes(query));
  list.query = query;
  return list.matches;
}

async function requestKeys() {
  await new Promise((resolve) => setTimeout(resolve, keyLists.nextRequestAt - performance.now()));
  const startedAt = performance.now();
  try {
    const { body } = await request("api/losses");
    keyLists.fetched = new Map(body.losses.map((loss) => [loss.id, keyList(loss)]));
    keyLists.failure = null;
  } catch (error) {
    keyLists.failure = error.message;
  }
  // While a large loss keeps changing, its keys take at most a fifth of the time.
  keyLists.nextRequestAt = performance.now() + Math.max(KEYS_PAUSE_MS, 4 * (performance.now() - startedAt));
  keyLists.pending = null;
  render();
}

const fetchKeys = () => (keyLists.pending ??= requestKeys());

// An outdated list is kept only while it is on show, until the next one replaces it.
function refreshKeys(losses, isNeeded) {
  const kept = new Set(losses.filter((loss) => hasAllKeys(loss) || isNeeded(loss)).map((loss) => loss.id));
  keyLists.fetched = new Map([...keyLists.fetched].filter(([id]) => kept.has(id)));
  if (!contact.failure && losses.some((loss) => isNeeded(loss) && !hasAllKeys(loss))) fetchKeys();
}
