// Checks a Quietus receipt, or its signed page, with a public key alone. It follows docs/formats.md.
//
// The browser's check page and the npm package both use this file, so it imports nothing and needs only
// WebCrypto. It accepts exactly what Python's `verify_receipt` accepts. The receipt is derived again from its
// proof and compared, so no field of the document can say what the ledger did not sign.

/** @typedef {"verified" | "unknown" | "still_present"} Verdict */

/**
 * @typedef {object} CopyReport One kind of data in one store.
 * @property {string} name
 * @property {Verdict} verdict
 * @property {number | null} found_before
 * @property {number | null} remaining
 * @property {string | null} [reason]
 */

/**
 * @typedef {object} StoreReport
 * @property {string} name
 * @property {string} instance
 * @property {Verdict} verdict
 * @property {string | null} read_at
 * @property {CopyReport[]} copies
 */

/**
 * @typedef {object} Receipt A receipt's JSON, as docs/reference/receipts.md describes it.
 * @property {number} version
 * @property {string} kind
 * @property {string | null} follows
 * @property {Verdict} verdict
 * @property {boolean} complete
 * @property {boolean} data_found
 * @property {{called: boolean, ok: boolean | null, verified: boolean | null, error: string | null}} downstream
 * @property {StoreReport[]} stores
 * @property {string[]} not_covered
 * @property {{requested: boolean, count: number, remaining: number}} [derived]
 * @property {{key: "destroyed" | "held" | "none", final: boolean}} [sealing]
 * @property {{reference: string | null, regulation: string, received: string, due: string}} [request]
 * @property {{new_text_found: boolean | null}} [correction]
 * @property {{terms: string | null, found: number, kept: number}} [review]
 * @property {{field: string, people: number}} [scope]
 * @property {Certificate} certificate
 * @property {string[]} [key_rotations]
 */

/**
 * @typedef {object} Certificate
 * @property {string} certificate_id
 * @property {string | null} subject_id
 * @property {string | null} requested_by
 * @property {string | null} salt
 * @property {string} issued_at
 * @property {string} manifest_hash
 * @property {string} proof
 */

/**
 * @typedef {object} Genuine What a genuine document says. That may still be bad news: read `provesErasure`.
 * @property {Receipt} receipt
 * @property {boolean} provesErasure Whether data was found, all of it was erased, and no return is reported.
 * @property {{id: string | null, dataFound: boolean}[]} ids Each id that it is for, or null if not named.
 * @property {boolean} probe Whether it is about the throwaway subject of `doctor`, and no person.
 * @property {{says: string[], cameBack: boolean} | null} page A page's title, then its news of a later look.
 */

/**
 * @typedef {"bad_key" | "bad_subject" | "not_a_receipt" | "several" | "newer" | "other_key" | "changed"
 *   | "other_subject" | "names_nobody" | "unsupported"} RefusalCode
 */

/** @typedef {ReturnType<typeof Uint8Array.of>} Bytes */
/** @typedef {{name: string, id: string, material: Bytes, text: string}} Key */
/** @typedef {{body: Bytes, index: bigint, path: Bytes[], checkpoint: string, text: string}} Proof */
/** @typedef {{text: string, receipt: string, rotations: Proof[], signature: string}} Page */
/** @typedef {Record<string, any>} Fields */

export const MAX_RECEIPT_BYTES = 4_000_000;

const RECEIPT_VERSION = 3;
const PAGE_VERSION = 1;
const PAGE_TITLE = "quietus certificate page";
const FEATURES = ["correction", "review", "scope"];
const MAX_SIGNATURES = 100;

// Python's white space, which differs from that of `\s` in a few characters.
const SPACE = "\\t-\\r\\x1c- \\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000";
const DECIMAL = "0|[1-9][0-9]{0,18}";
const VKEY = new RegExp(`^([^${SPACE}+\\p{Cs}]+)\\+([0-9a-f]{8})\\+([^${SPACE}]{44})$`, "u");
const SIGNATURE_LINE = new RegExp(`^— ([^${SPACE}+]+) ([^${SPACE}]+)$`);
const CHECKPOINT = new RegExp(`^([^\\n]+)\\n(${DECIMAL})\\n([^\\n]+)\\n(?:[^\\n]+\\n)*$`);
const PROOF = new RegExp(
  `^c2sp\\.org/tlog-proof@v1\\nextra (\\S+)\\nindex (${DECIMAL})\\n((?:\\S{43}=\\n){0,64})\\n(.+)$`,
  "s",
);
// `\x3c` keeps the opening of an HTML comment out of this file, which a page includes in a script element.
const PAGE_COMMENT = /\x3c!-- quietus-([a-z]+)\n([A-Za-z0-9+/=\n]*)-->/g;

/** The document was not shown to be genuine. `code` says why. */
export class NotGenuineError extends Error {
  /** @param {RefusalCode} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.name = "NotGenuineError";
    this.code = code;
  }
}

/**
 * Returns what the document says if one of the keys signed all of it, or throws a `NotGenuineError`.
 *
 * @param {string | Uint8Array | object} document A receipt's JSON or its page, or a receipt already parsed.
 * @param {string | Iterable<string>} keys Keys that you trust. Never take one from the document.
 * @param {{subjectId?: string, scope?: string}} [about] The receipt must be for this id, in this scope.
 * @returns {Promise<Genuine>}
 */
export async function verifyReceipt(document, keys, about = {}) {
  await requireSupport();
  const trusted = await Promise.all([...(typeof keys === "string" ? [keys] : keys)].map(parseKey));
  const subject = askedFor(about);
  const file = asFile(document);
  const page = isPage(file) ? parsePage(file) : null;
  const claimed = parseReceipt(page ? page.receipt : file);
  const proof = parseProof(claimed.certificate.proof);
  const rotations = rotationsOf(claimed);
  if (page) await checkPage(page, await latestKeys([...rotations, ...page.rotations], trusted));
  const entry = await openProof(proof, await latestKeys(rotations, trusted));
  if (entry.type !== "receipt") throw changed("the signed entry is not a receipt");
  if (entry.version > RECEIPT_VERSION) throw newer("receipt");
  const receipt = deriveReceipt(entry, await checkedOpenings(entry, claimed), proof, rotations);
  requireSame(claimed, receipt);
  const ids = await idsOf(entry, receipt, proof, subject);
  if (subject) requireSubject(receipt, proof, ids, subject);
  const told = page && pageSays(page);
  const provesErasure = receipt.complete && receipt.data_found && !told?.cameBack;
  return { receipt, provesErasure, ids, probe: Boolean(entry.probe), page: told };
}

/** Throws a `NotGenuineError` with the code `unsupported`, unless WebCrypto is there and has Ed25519. */
export async function requireSupport() {
  const basePoint = new Uint8Array(32).fill(0x66).fill(0x58, 0, 1);
  try {
    await crypto.subtle.importKey("raw", basePoint, "Ed25519", false, ["verify"]);
  } catch {
    throw new NotGenuineError("unsupported", "nothing was checked: there is no WebCrypto with Ed25519 here");
  }
}

// The receipt.

/** @param {string | Uint8Array | object} document @returns {string | Uint8Array} */
function asFile(document) {
  if (document instanceof ArrayBuffer) return asFile(new Uint8Array(document));
  const isFile = typeof document === "string" || document instanceof Uint8Array;
  const file = isFile ? document : (JSON.stringify(document) ?? "");
  if (file.length > MAX_RECEIPT_BYTES) throw notAReceipt(`one is under ${MAX_RECEIPT_BYTES / 1e6} MB`);
  return file;
}

/** @param {string | Uint8Array} file @returns {Fields} */
function parseReceipt(file) {
  let text, claimed;
  try {
    text = withoutMark(typeof file === "string" ? file : decodeJson(file));
    claimed = JSON.parse(text);
  } catch {
    throw notAReceipt("it is not JSON, or it is cut short");
  }
  requireOneReading(text);
  if (Array.isArray(claimed) && claimed[0]?.certificate !== undefined) {
    if (claimed.length > 1) {
      const remedy = "save each in a file of its own";
      throw new NotGenuineError("several", `this is a list of ${claimed.length} receipts: ${remedy}`);
    }
    [claimed] = claimed;
  }
  const { proof, salt, subject_id, requested_by } = claimed?.certificate ?? {};
  const openings = [salt, subject_id, requested_by];
  if (typeof proof !== "string" || !openings.every((each) => each === null || typeof each === "string")) {
    throw notAReceipt("it has no whole certificate");
  }
  return claimed;
}

/**
 * Refuses what `JSON.parse` hides: a repeated field, and a fraction that rounds to a signed integer.
 * @param {string} json Text that is known to parse.
 */
function requireOneReading(json) {
  /** @type {Set<string>[]} */
  const open = [];
  for (const [token, text, colon] of json.matchAll(/("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}]|\d[.eE]/g)) {
    if (token === "{") open.push(new Set());
    else if (token === "}") open.pop();
    else if (!text) throw changed("the receipt has a number that the ledger did not sign");
    else if (colon) {
      const [names, name] = [open.at(-1), JSON.parse(text)];
      if (names?.has(name)) throw changed("the receipt gives a field twice, so readers could disagree on it");
      names?.add(name);
    }
  }
}

/** @param {Fields} claimed */
function rotationsOf({ key_rotations: texts = [] }) {
  if (!Array.isArray(texts) || !texts.every((text) => typeof text === "string")) {
    throw changed("the receipt's `key_rotations` is not a list of proofs");
  }
  return texts.map(parseProof);
}

/**
 * Returns the salt and the plain words of the document, once each word has opened the entry's commitment.
 * @param {Fields} entry @param {Fields} claimed
 */
async function checkedOpenings(entry, claimed) {
  const { salt, subject_id, requested_by } = claimed.certificate;
  const reference = typeof claimed.request?.reference === "string" ? claimed.request.reference : null;
  const opened = Object.entries({ subject_id, requested_by, reference }).filter(([, text]) => text !== null);
  if (salt === null ? opened.length > 0 : subject_id === null) {
    throw changed("the receipt's `salt` and the words that it opens do not go together");
  }
  for (const [name, text] of opened) {
    const [secret, signed] = [
      fromBase64(salt),
      name === "reference" ? entry.request?.reference : entry[name],
    ];
    if (secret.length !== 32 || (await commitment(secret, name, text)) !== signed) throw notSigned(name);
  }
  return { salt, subject_id, requested_by, reference };
}

/**
 * @param {Fields} entry @param {Fields} openings @param {Proof} proof @param {Proof[]} rotations
 * @returns {Receipt}
 */
function deriveReceipt(entry, { salt, subject_id, requested_by, reference }, proof, rotations) {
  const { version, kind, follows, verdict, data_found, stores, not_covered, issued_at, manifest_hash } =
    entry;
  /** @type {Fields} */
  const answers = { verified: true, unknown: null, still_present: false };
  if (!Object.hasOwn(answers, verdict) || !entry.downstream || ![stores, not_covered].every(Array.isArray)) {
    throw changed("the signed entry is a malformed receipt");
  }
  const { called, error, ok } = entry.downstream;
  const blocks = ["derived", "sealing", ...FEATURES].filter((name) => entry[name]);
  const { regulation, received, due } = entry.request ?? {};
  return {
    version,
    kind,
    follows,
    verdict,
    complete: verdict === "verified" && entry.of === "erasure",
    data_found,
    downstream: { called, error, ok, verified: answers[verdict] },
    stores,
    not_covered,
    ...Object.fromEntries(blocks.map((name) => [name, entry[name]])),
    ...(entry.request && { request: { reference, regulation, received, due } }),
    certificate: {
      certificate_id: entry.id,
      subject_id,
      requested_by,
      salt,
      issued_at,
      manifest_hash,
      proof: proof.text,
    },
    ...(rotations.length > 0 && { key_rotations: rotations.map((each) => each.text) }),
  };
}

/** @param {Fields} claimed @param {Fields} derived */
function requireSame(claimed, derived) {
  if (Object.keys(claimed).some((name) => !Object.hasOwn(derived, name))) {
    throw changed("the receipt has a field that the ledger did not sign");
  }
  for (const name of Object.keys(derived)) {
    if (!isSame(claimed[name], derived[name])) throw notSigned(name);
  }
}

/** @param {any} claimed @param {any} signed @returns {boolean} */
function isSame(claimed, signed) {
  if (typeof signed !== "object" || signed === null) return claimed === signed && signed !== undefined;
  if (typeof claimed !== "object" || claimed === null) return false;
  const names = Object.keys(signed);
  return (
    Array.isArray(claimed) === Array.isArray(signed) &&
    Object.keys(claimed).length === names.length &&
    names.every((name) => Object.hasOwn(claimed, name) && isSame(claimed[name], signed[name]))
  );
}

// Whom it is about.

/** @typedef {{id: string, isScope: boolean}} Subject A scope's id is `field=value`. */

/** @param {{subjectId?: string, scope?: string}} about @returns {Subject | null} */
function askedFor(about) {
  // An id that is passed in the wrong place must not go unchecked.
  if (
    typeof about !== "object" ||
    Object.keys(about).some((name) => !["subjectId", "scope"].includes(name))
  ) {
    throw new NotGenuineError("bad_subject", "the third argument is { subjectId, scope }");
  }
  const { subjectId, scope } = about;
  if (subjectId === undefined) return null;
  if (typeof subjectId !== "string" || !trimmed(subjectId)) {
    throw new NotGenuineError("bad_subject", "the subject id is text, and is not empty");
  }
  const isScope = ![undefined, "user", "user_id"].includes(scope);
  return { id: isScope ? `${scope}=${trimmed(subjectId)}` : subjectId, isScope };
}

/** @param {Fields} entry @param {Receipt} receipt @param {Proof} proof @param {Subject | null} subject */
async function idsOf(entry, { certificate: { salt, subject_id }, scope }, proof, subject) {
  if (!entry.ids?.length) {
    const id = scope && subject_id !== null ? `${scope.field}=${subject_id}` : subject_id;
    return [{ id, dataFound: entry.data_found }];
  }
  const secrets = { salted: salt === null ? null : fromBase64(salt), keyed: idKeyIn(proof) };
  const ids = entry.ids.map((/** @type {Fields} */ each) => ({ id: null, dataFound: each.data_found }));
  for (const id of [subject_id, subject?.id]) {
    for (const [name, secret] of Object.entries(secrets)) {
      if (!id || !secret) continue;
      const hash = await commitment(secret, "id", id);
      const place = entry.ids.findIndex((/** @type {Fields} */ each) => each[name] === hash);
      if (place >= 0) ids[place].id = id;
    }
  }
  return ids;
}

/** @param {Receipt} receipt @param {Proof} proof @param {Genuine["ids"]} ids @param {Subject} subject */
function requireSubject(receipt, proof, ids, subject) {
  if (subject.isScope === Boolean(receipt.scope) && ids.some((each) => each.id === subject.id)) return;
  if (receipt.certificate.salt === null && !idKeyIn(proof)) {
    throw new NotGenuineError("names_nobody", "this copy names nobody: fetch it again by id");
  }
  throw new NotGenuineError("other_subject", "the receipt is for another subject");
}

/** @param {Proof} proof */
function idKeyIn(proof) {
  const line = [...proof.checkpoint.matchAll(/\n— quietus-id-key ([^\n]*)/g)].at(-1);
  return line ? fromBase64(line[1]).slice(4) : null;
}

// The signed page.

/** @param {string | Uint8Array} file */
function isPage(file) {
  const start = file.slice(0, 256);
  return /^[\ufeff \t\r\n]*</.test(typeof start === "string" ? start : new TextDecoder().decode(start));
}

/** @param {string | Uint8Array} file @returns {Page} */
function parsePage(file) {
  const page = withoutMark(pageText(file).replace(/\r\n?/g, "\n"));
  const comments = [...page.matchAll(PAGE_COMMENT)];
  const last = comments.at(-1);
  if (!last || !/^receipt( rotation)* signature$/.test(comments.map((each) => each[1]).join(" "))) {
    throw new NotGenuineError("not_a_receipt", "this page carries no whole proof: check the file as issued");
  }
  const start = last.index ?? 0;
  if (/[^\n]/.test(page.slice(start + last[0].length))) throw pageChanged();
  const parts = comments.map((each) => pageText(fromBase64(each[2].replaceAll("\n", ""))));
  const rotations = parts.slice(1, -1).map(parseProof);
  return { text: page.slice(0, start), receipt: parts[0], rotations, signature: parts[parts.length - 1] };
}

/** @param {string | Uint8Array} file */
function pageText(file) {
  try {
    return typeof file === "string" ? file : decode(file, "utf-8");
  } catch {
    throw pageChanged();
  }
}

/** @param {Page} page @param {Key[]} keys */
async function checkPage(page, keys) {
  const { text } = await openNote(page.signature, keys);
  const version = new RegExp(`^${PAGE_TITLE}\\nversion (\\d{1,9})\\n`).exec(text);
  if (version && Number(version[1]) > PAGE_VERSION) throw newer("page");
  const digest = toBase64(await sha256(encode(page.text)));
  if (text !== `${PAGE_TITLE}\nversion ${PAGE_VERSION}\n${digest}\n`) throw pageChanged();
}

/** @param {Page} page */
function pageSays({ text }) {
  /** @type {Record<string, string>} */
  const entities = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'", "&nbsp;": " " };
  const later = [...text.matchAll(/<p class="notice" data-later="([a-z-]+)">([^<]*)<\/p>/g)];
  const says = [
    ...[...text.matchAll(/<h1>([^<]*)<\/h1>/g)].map((each) => each[1]),
    ...later.map((each) => each[2]),
  ]
    .map((each) => each.replace(/&#?\w+;/g, (entity) => entities[entity] ?? entity))
    .map((each) => each.replace(/\s+/g, " ").trim().replace(/ \*$/, ""));
  return { says, cameBack: later.some((each) => each[1] === "came-back") };
}

// Keys, signed notes and proofs, as C2SP specifies them.

/** @param {unknown} vkey @returns {Promise<Key>} */
async function parseKey(vkey) {
  const match = typeof vkey === "string" ? VKEY.exec(trimmed(withoutMark(vkey))) : null;
  if (match && /^[A-Za-z0-9+/]{44}$/.test(match[3])) {
    const [text, name, id, encoded] = match;
    const material = fromBase64(encoded);
    if (material[0] === 1 && keyId(await sha256(encode(`${name}\n`), material)) === id) {
      return { name, id, material: material.slice(1), text };
    }
  }
  throw new NotGenuineError(
    "bad_key",
    "this is not a verifier key: expected NAME+ID+KEY, as `quietus key` prints it",
  );
}

/** Returns the first four bytes, in hex. @param {Bytes} bytes */
function keyId(bytes) {
  return Array.from(bytes.subarray(0, 4), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Returns a note's text and the trusted keys that signed it. An unknown key's signature is ignored.
 * @param {string} note @param {Key[]} trusted
 */
async function openNote(note, trusted) {
  const blank = note.lastIndexOf("\n\n");
  const [text, lines] = [note.slice(0, blank + 1), note.slice(blank + 2).split("\n")];
  if (
    blank < 0 ||
    lines.pop() ||
    !lines.length ||
    lines.length > MAX_SIGNATURES ||
    /[\0-\t\v-\x1f\p{Cs}]/u.test(note)
  ) {
    throw changed("the signed note is malformed or cut short");
  }
  const signers = [];
  for (const line of lines) {
    const match = SIGNATURE_LINE.exec(line);
    const signature = fromBase64(match?.[2] ?? "");
    if (!match || signature.length < 5) throw changed("a signature line is malformed");
    for (const key of trusted.filter(({ name, id }) => name === match[1] && id === keyId(signature))) {
      if (!(await isSigned(key, signature.slice(4), text)))
        throw changed("the signature does not match the signed text");
      signers.push(key);
    }
  }
  if (!signers.length) throw otherKey();
  return { text, signers };
}

/** @param {Key} key @param {Bytes} signature @param {string} text */
function isSigned(key, signature, text) {
  return crypto.subtle
    .importKey("raw", key.material, "Ed25519", false, ["verify"])
    .then((imported) => crypto.subtle.verify("Ed25519", imported, signature, encode(text)))
    .catch(() => false);
}

/** @param {string} text @returns {Proof} */
function parseProof(text) {
  const match = PROOF.exec(text);
  if (!match) throw changed("the proof is malformed or cut short");
  const path = match[3].split("\n").slice(0, -1).map(fromBase64);
  return { body: fromBase64(match[1]), index: BigInt(match[2]), path, checkpoint: match[4], text };
}

/**
 * Returns the proof's entry, after checking that a trusted key signed a tree that holds it.
 * @param {Proof} proof @param {Key[]} trusted
 */
async function openProof(proof, trusted) {
  const { text, signers } = await openNote(proof.checkpoint, trusted);
  const match = CHECKPOINT.exec(text);
  if (!match || fromBase64(match[3]).length !== 32) throw changed("the signed note is not a checkpoint");
  if (signers.every((key) => key.name !== match[1]))
    throw changed("the checkpoint names another log than its key does");
  if ((await rootFrom(proof, BigInt(match[2]))) !== match[3])
    throw changed("the entry is not the one that the ledger signed");
  return entryOf(proof);
}

/**
 * Returns the root to which the proof leads in a tree of this size (RFC 9162, 2.1.3.2), or null.
 * @param {Proof} proof @param {bigint} size
 */
async function rootFrom({ body, index, path }, size) {
  if (index >= size) return null;
  const siblings = [...path];
  let hash = await sha256(Uint8Array.of(0), body);
  for (let [position, last] = [index, size - 1n]; last > 0n; position >>= 1n, last >>= 1n) {
    const isRight = position % 2n === 1n;
    if (!isRight && position === last) continue;
    const sibling = siblings.shift();
    if (!sibling) return null;
    hash = await sha256(Uint8Array.of(1), ...(isRight ? [sibling, hash] : [hash, sibling]));
  }
  return siblings.length ? null : toBase64(hash);
}

/** Returns the proof's entry without verifying it. @param {Proof} proof @returns {Fields} */
function entryOf(proof) {
  let entry;
  try {
    entry = JSON.parse(decode(proof.body, "utf-8"));
  } catch {
    entry = null;
  }
  if (!["v", "type", "at"].every((name) => entry?.[name] !== undefined))
    throw changed("the proof holds no Quietus entry");
  if (entry.v !== 1) throw newer("entry");
  return entry;
}

/**
 * Returns the keys that may sign after these rotations. Each is signed by the key before it and the key after.
 * @param {Proof[]} rotations @param {Key[]} trusted
 */
async function latestKeys(rotations, trusted) {
  /** @type {Key[]} */
  const chain = [];
  for (const proof of rotations) {
    const entry = entryOf(proof);
    const pair = await Promise.all([entry.previous, entry.key].map(parseKey)).catch(() => null);
    if (entry.type !== "key_rotation" || !pair)
      throw changed(`entry ${proof.index} is no rotation of the signing key`);
    if ((chain.pop() ?? pair[0]).text !== pair[0].text)
      throw changed("the rotations of the signing key do not follow one another");
    for (const key of pair) await openProof(proof, [key]);
    chain.push(...pair);
  }
  if (!chain.length) return trusted;
  if (!chain.some((key) => trusted.some((each) => each.text === key.text))) throw otherKey();
  return chain.slice(-1);
}

// Bytes and text.

/** @param {Bytes[]} parts */
async function sha256(...parts) {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    joined.set(part, offset);
    offset += part.length;
  }
  return new Uint8Array(await crypto.subtle.digest("SHA-256", joined));
}

/** @param {Bytes} secret @param {string} name @param {string} text */
async function commitment(secret, name, text) {
  const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, [
    "sign",
  ]);
  return toBase64(new Uint8Array(await crypto.subtle.sign("HMAC", key, encode(`${name}\0${text}`))));
}

/** Returns UTF-8 in which a lone surrogate keeps its value: `TextEncoder` would take it for U+FFFD. @param {string} text */
function encode(text) {
  const parts = text.split(/(\p{Cs})/u).map((part, position) => {
    if (position % 2 === 0) return [...new TextEncoder().encode(part)];
    const unit = part.charCodeAt(0);
    return [0xed, 0x80 | ((unit >> 6) & 0x3f), 0x80 | (unit & 0x3f)];
  });
  return Uint8Array.from(parts.flat());
}

/** @param {Uint8Array} bytes @param {string} encoding */
function decode(bytes, encoding) {
  return new TextDecoder(encoding, { fatal: true, ignoreBOM: true }).decode(bytes);
}

/** Decodes JSON in any of the encodings that its first bytes tell apart (RFC 4627, 3). @param {Uint8Array} bytes */
function decodeJson(bytes) {
  const [first, second, third, fourth] = bytes;
  const isLittle = first !== 0 && (second === 0 || (first === 0xff && second === 0xfe));
  if (isLittle ? third === 0 && fourth === 0 : first === 0 && second === 0) {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    const character = (/** @type {number} */ index) =>
      String.fromCodePoint(view.getUint32(4 * index, isLittle));
    return Array.from({ length: Math.ceil(bytes.length / 4) }, (_, index) => character(index)).join("");
  }
  return decode(bytes, isLittle ? "utf-16le" : first === 0 || first === 0xfe ? "utf-16be" : "utf-8");
}

/** Accepts only canonical base64, so that no edit of a signed text goes unnoticed. @param {string} text */
function fromBase64(text) {
  try {
    const binary = atob(text);
    if (btoa(binary) === text) return Uint8Array.from(binary, (character) => character.charCodeAt(0));
  } catch {
    // Refused below, like any other form.
  }
  throw changed("a base64 field is malformed");
}

/** @param {Bytes} hash */
const toBase64 = (hash) => btoa(String.fromCharCode(...hash));
/** @param {string} text */
const withoutMark = (text) => text.replace(/^\ufeff/, "");
/** @param {string} text */
const trimmed = (text) => new RegExp(`[^${SPACE}](?:.*[^${SPACE}])?`, "s").exec(text)?.[0] ?? "";

// Refusals.

/** @param {string} message */
const changed = (message) => new NotGenuineError("changed", message);
/** @param {string} why */
const notAReceipt = (why) => new NotGenuineError("not_a_receipt", `this is not a receipt: ${why}`);
/** @param {string} name */
const notSigned = (name) => changed(`the receipt's \`${name}\` is not what the ledger signed`);
/** @param {string} what */
const newer = (what) =>
  new NotGenuineError("newer", `the ${what} has a newer format than this verifier reads: upgrade it`);
const otherKey = () =>
  new NotGenuineError("other_key", "it is not signed by the given key: it comes from another ledger");
const pageChanged = () =>
  changed("the page has been changed since it was signed: ask its issuer for the original");
