// Pages are built from templates and filled in through `textContent`, so that no name is ever read as HTML.

export const byId = id => document.getElementById(id);

/** A copy of a template's element, and its parts by their `data-part`. */
export function fromTemplate(id) {
  const root = byId(id).content.firstElementChild.cloneNode(true);
  const parts = [...root.querySelectorAll("[data-part]")].map(part => [part.dataset.part, part]);
  return {root, ...Object.fromEntries(parts)};
}

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/** An error that may be gone on a second try, unlike a file that cannot be read. */
export class Unreachable extends Error {}

/** The JSON that the page's server answers with. A refusal has an `error`. */
export async function request(path, options) {
  let reply, content;
  try {
    reply = await fetch(path, options);
    content = await reply.json();
  } catch {
    throw new Unreachable("The server does not answer. Is it still running?");
  }
  if (reply.status >= 500) throw new Unreachable(content.error);
  return content;
}

/** What `work` gives. If that takes long, `whenSlow` is called meanwhile. */
export async function patiently(work, whenSlow) {
  const timer = setTimeout(whenSlow, 4000);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
  }
}
