import { deepStrictEqual, ok } from "node:assert/strict";
import { createHash, createHmac, createPublicKey, verify } from "node:crypto";

export type Verdict = "verified" | "unknown" | "still_present";

export interface Receipt {
  version: number;
  kind: string;
  follows: string | null;
  verdict: Verdict;
  complete: boolean;
  data_found: boolean;
  downstream: { called: boolean; ok: boolean | null; verified: boolean | null; error: string | null };
  stores: { name: string; verdict: Verdict; copies: { name: string; verdict: Verdict }[] }[];
  not_covered: string[];
  derived?: {
    requested: boolean;
    count: number;
    remaining: number;
    subjects: number;
    memories: { reference: string | null; state: string; receipt: string | null }[];
  };
  sealing?: {
    key: "destroyed" | "held" | "none";
    root_key: string | null;
    final: boolean;
    backups_hold: string[];
    stores: { name: string; place: string; in_clear: "never" | "unknown" | "yes" }[];
  };
  request?: { reference: string | null; regulation: string; received: string; due: string };
  certificate: {
    certificate_id: string;
    subject_id: string | null;
    requested_by: string | null;
    salt: string | null;
    issued_at: string;
    manifest_hash: string;
    proof: string;
  };
  key_rotations?: string[];
}

type Entry = Omit<Receipt, "complete" | "certificate"> &
  Record<"type" | "of" | "id" | "issued_at" | "manifest_hash" | "subject_id" | "requested_by", string> & {
    v: number;
  };

const bytes = (base64: string): Buffer => Buffer.from(base64, "base64");
const sha256 = (prefix: number, ...parts: Buffer[]): Buffer =>
  createHash("sha256").update(Buffer.concat([Buffer.of(prefix), ...parts])).digest();

/** Throws unless the ledger with this verifier key signed this receipt, about this subject. */
export function verifyReceipt(receipt: Receipt, verifierKey: string, subject: string): void {
  const signingKey = latestKey(receipt.key_rotations ?? [], verifierKey.trim());
  const entry = openProof<Entry>(receipt.certificate.proof, () => [signingKey]);
  ok(entry.v === 1 && entry.type === "receipt" && [1, 2].includes(entry.version), "the entry is no receipt");
  const { salt, requested_by } = receipt.certificate;
  const opens = (name: string, text: string, commitment: unknown): boolean =>
    createHmac("sha256", bytes(salt ?? "")).update(`${name}\0${text}`).digest("base64") === commitment;
  ok(opens("subject_id", subject, entry.subject_id), "it is about someone else");
  ok(requested_by === null || opens("requested_by", requested_by, entry.requested_by), "someone else requested it");
  const reference = receipt.request?.reference ?? null;
  ok(reference === null || opens("reference", reference, entry.request?.reference), "it answers another request");

  const signed: Receipt = {
    version: entry.version,
    kind: entry.kind,
    follows: entry.follows,
    verdict: entry.verdict,
    complete: entry.verdict === "verified" && entry.of === "erasure",
    data_found: entry.data_found,
    downstream: {
      ...entry.downstream,
      verified: { verified: true, unknown: null, still_present: false }[entry.verdict],
    },
    stores: entry.stores,
    not_covered: entry.not_covered,
    certificate: {
      certificate_id: entry.id,
      subject_id: subject,
      requested_by,
      salt,
      issued_at: entry.issued_at,
      manifest_hash: entry.manifest_hash,
      proof: receipt.certificate.proof,
    },
  };
  if (entry.derived) signed.derived = entry.derived;
  if (entry.sealing) signed.sealing = entry.sealing;
  if (entry.request) {
    const { regulation, received, due } = entry.request;
    signed.request = { reference, regulation, received, due };
  }
  if (receipt.key_rotations) signed.key_rotations = receipt.key_rotations;
  deepStrictEqual(receipt, signed, "it differs from what was signed");
}

/** Each rotation is signed by the key before it and the key after it. */
function latestKey(rotations: string[], trusted: string): string {
  const keys: string[] = [];
  for (const text of rotations) {
    const entry = openProof<Record<"type" | "previous" | "key", string>>(text, (e) => [e.previous, e.key]);
    ok(entry.type === "key_rotation" && (keys.pop() ?? entry.previous) === entry.previous, "a rotation is missing");
    keys.push(entry.previous, entry.key);
  }
  ok(keys.length === 0 || keys.includes(trusted), "this key did not sign it");
  return keys.pop() ?? trusted;
}

function openProof<T>(text: string, signers: (entry: T) => string[]): T {
  const proof = /^c2sp\.org\/tlog-proof@v1\nextra (\S+)\nindex (\d+)\n((?:\S+\n)*)\n(.+)$/s.exec(text);
  ok(proof, "the proof is malformed");
  const [, extra, index, path, checkpoint] = proof;
  const entry = JSON.parse(bytes(extra).toString()) as T;
  const hashes = path.split("\n").filter(Boolean).map(bytes);
  for (const key of signers(entry)) {
    const { size, root } = openCheckpoint(checkpoint, key);
    ok(rootFrom(sha256(0, bytes(extra)), BigInt(index), size, hashes).equals(root), "it is not in the log");
  }
  return entry;
}

function openCheckpoint(note: string, verifierKey: string): { size: bigint; root: Buffer } {
  const vkey = /^([^+]+)\+([0-9a-f]{8})\+(.+)$/.exec(verifierKey.trim());
  ok(vkey, "the verifier key is malformed");
  const [, name, id, encoded] = vkey;
  const x = bytes(encoded).subarray(1).toString("base64url");
  const key = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });

  const [text, signatures = ""] = note.split("\n\n");
  const [origin, size, root] = text.split("\n");
  const signed = signatures
    .split("\n")
    .filter((line) => line.startsWith(`— ${name} `))
    .map((line) => bytes(line.split(" ")[2]))
    .filter((signature) => signature.subarray(0, 4).toString("hex") === id)
    .some((signature) => verify(null, Buffer.from(`${text}\n`), key, signature.subarray(4)));
  ok(signed && origin === name, "this key did not sign it");
  return { size: BigInt(size), root: bytes(root) };
}

/** RFC 9162, 2.1.3.2. */
function rootFrom(leaf: Buffer, index: bigint, size: bigint, path: Buffer[]): Buffer {
  ok(index < size, "it is not in the log");
  let [hash, node, last] = [leaf, index, size - 1n];
  for (const sibling of path) {
    ok(last > 0n, "the proof is too long");
    if (node % 2n === 1n || node === last) {
      hash = sha256(1, sibling, hash);
      while (node % 2n === 0n && node > 0n) [node, last] = [node / 2n, last / 2n];
    } else {
      hash = sha256(1, hash, sibling);
    }
    [node, last] = [node / 2n, last / 2n];
  }
  ok(last === 0n, "the proof is too short");
  return hash;
}
