// Asking the server.

const token = new URLSearchParams(location.search).get("token");

export const addressOf = (question, query) => `/api/${question}?${new URLSearchParams({ ...query, token })}`;

export async function request(question, query = {}, signal = undefined) {
  const response = await fetch(addressOf(question, query), { signal }).catch((error) => {
    const stopped = new Error("The viewer has stopped. Start it again, and open the address it prints.");
    throw signal?.aborted ? error : Object.assign(stopped, { isUnanswered: true });
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const ask = async (...arguments_) => (await request(...arguments_)).json();

// Returns a function that gives a new signal each time, and aborts the one before.
export function latest() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
