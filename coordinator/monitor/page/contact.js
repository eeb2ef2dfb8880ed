// Polls the coordinator, and says how old the figures are when it does not answer.

const POLL_MS = 500;
const SILENCE_MS = 5000;
// A request also waits while the browser prompts for a password, and giving up closes the prompt.
const REQUEST_TIMEOUT_MS = 60000;

const contact = {
  // The last status, with the coordinator's time (`now`) and the browser's (`receivedAt`).
  latest: null,
  failure: null,
  // Each refused request makes the browser prompt for the password, so none is sent after the first.
  signedOut: false,
  polling: false,
};

// Throws an error whose message is a clause for a person.
async function request(path) {
  if (contact.signedOut) throw new Error("it needs a password");
  // The URL is not relative, because fetch refuses one if the page's own has a password in it.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => {
    throw new Error("it cannot be reached");
  });
  if (response.status === 401) {
    contact.signedOut = true;
    throw new Error("it needs a password");
  }
  if (response.status === 503) throw new Error("it is not answering");
  if (!response.ok) throw new Error(`the answer was HTTP ${response.status}`);
  const body = await response.json().catch(() => {
    throw new Error("the answer was cut off, or was not JSON");
  });
  // The browser's clock may be wrong, so it counts only if a proxy has dropped the header.
  return { body, now: Number(response.headers.get("Sluice-Time") ?? Date.now() / 1000) };
}

function renderContact() {
  const { latest, failure, signedOut } = contact;
  setText("link", failure ? (signedOut ? "signed out" : "no contact") : latest ? "live" : "connecting");
  byId("link").className = failure ? "bad" : latest ? "good" : "";
  document.body.classList.toggle("stale", Boolean(failure));
  byId("stale").hidden = !failure;
  byId("sign-in").hidden = !signedOut;
  if (!failure) return;
  setText("stale-because", `No contact with the coordinator: ${failure}.`);
  setText("age", latest ? `These figures are ${durationInWords((Date.now() - latest.receivedAt) / 1000)} old.` : "There are no figures yet.");
}

async function poll() {
  contact.polling = true;
  const silence = setTimeout(() => {
    contact.failure = "it is not answering";
    render();
  }, SILENCE_MS);
  try {
    const { body, now } = await request("api/status");
    contact.latest = { status: body, now, receivedAt: Date.now() };
    contact.failure = null;
  } catch (error) {
    contact.failure = error.message;
  }
  clearTimeout(silence);
  const status = contact.latest?.status;
  const large = status && status.workers.length + status.drains.length > 200;
  contact.polling = !contact.signedOut;
  if (contact.polling) setTimeout(poll, document.hidden || large ? 4 * POLL_MS : POLL_MS);
  render();
}

function signIn() {
  contact.signedOut = false;
  if (!contact.polling) poll();
}
