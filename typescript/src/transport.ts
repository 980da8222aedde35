// How a call travels. An id arrives as the text that was given, or the call is not sent.
import createClient, { type Client } from "openapi-fetch";
import type { paths } from "../generated/openapi.js";
import { errorOf, NoAnswerError, QuietusError, unexpectedAnswer } from "./errors.js";

export interface ClientOptions {
  /** The sidecar's address, without `/v1/wrap`. There is no default. */
  url: string | URL;
  /** From `quietus token create`. Leave it out for the routes that need none. */
  token?: string;
  /** By default, the global one. */
  fetch?: (request: Request) => Promise<Response>;
}

const LONE_SURROGATE = /\p{Cs}/u;
const REWRITTEN_IN_A_PATH = ["", ".", ".."];

export function connect({
  url,
  token,
  fetch: send = (request) => fetch(request),
}: ClientOptions): Client<paths> {
  const base = sidecarAddress(url);
  if (token !== undefined && !/^[ -~]+$/.test(token))
    throw invalid("the token is empty, or not one line of ASCII");
  const client = createClient<paths>({
    baseUrl: base.href,
    headers: token ? { authorization: `Bearer ${token}` } : {},
    redirect: "manual", // A redirect would take a person's id to an address that nobody named.
    pathSerializer: fillPath,
    querySerializer: writeQuery,
    bodySerializer: (body: unknown) =>
      body instanceof Blob ? body : JSON.stringify(body, (_, each) => exact(each)),
    async fetch(request) {
      try {
        const response = await send(request);
        await response.clone().arrayBuffer(); // So that an answer which breaks off fails here too.
        return response;
      } catch (error) {
        throw request.signal.aborted ? error : new NoAnswerError(base.origin, error);
      }
    },
  });
  client.use({
    async onResponse({ response, options }) {
      if (!response.ok) throw await errorOf(response);
      if (options.parseAs === "json" && !(await isJson(response))) throw unexpectedAnswer(response.status);
    },
  });
  return client;
}

function isJson(response: Response): Promise<boolean> {
  return response
    .clone()
    .json()
    .then(
      () => true,
      () => false,
    );
}

function sidecarAddress(url: string | URL): URL {
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol) || parsed.href !== parsed.origin + parsed.pathname) {
    throw invalid("`url` must be the sidecar's http or https address, with no user, query or fragment");
  }
  return parsed;
}

function fillPath(template: string, values: Record<string, unknown>): string {
  return template.replace(/\{(\w+)\}/g, (_, name: string) => {
    const segment = encoded(name, values[name]);
    if (REWRITTEN_IN_A_PATH.includes(segment))
      throw invalid(`a path cannot hold this ${name}: send it in a body`);
    return segment;
  });
}

function writeQuery(query: Record<string, unknown>): string {
  return Object.entries(query)
    .flatMap(([name, value]) =>
      [value ?? []].flat().map((each) => `${encoded(name, name)}=${encoded(name, each)}`),
    )
    .join("&");
}

function encoded(name: string, value: unknown): string {
  if (!["string", "number", "boolean"].includes(typeof value))
    throw invalid(`${name} must be text or a number`);
  const text = String(exact(value));
  if (LONE_SURROGATE.test(text)) throw invalid(`${name} has a lone surrogate, which is not UTF-8 text`);
  return encodeURIComponent(text);
}

/** Refuses a number that JavaScript may have rounded to another person's id, or that JSON would make null. */
function exact(value: unknown): unknown {
  if (
    typeof value === "bigint" ||
    (typeof value === "number" && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER))
  ) {
    throw invalid("a number is too large to be exact, or is no number: give an id as a string");
  }
  return value;
}

function invalid(message: string): QuietusError {
  return new QuietusError("invalid_input", `${message}. Nothing was sent`);
}
