import type { Client } from "openapi-fetch";
import type { paths } from "../generated/openapi.js";
import { unexpectedAnswer } from "./errors.js";
import { type ClientOptions, connect } from "./transport.js";
import type { BodyOf, Export, Preview, Receipt } from "./types.js";

export interface CallOptions {
  /** Stops the waiting. An erasure runs to its end all the same. */
  signal?: AbortSignal;
}

type Erasure = Omit<BodyOf<"/v1/wrap/forget">, "dry_run">;
type Answer = { data?: unknown; response: Response };

/** A sidecar's client. Every failure is thrown, so a receipt that `forget` or `recheck` returns is verified. */
export class Quietus {
  /** Every route, by its method and path. */
  readonly api: Client<paths>;

  constructor(options: ClientOptions) {
    this.api = connect(options ?? {});
  }

  /** Records a write and sends it to the store. Returns the store's own answer. */
  async add(body: BodyOf<"/v1/wrap/add">, options?: CallOptions): Promise<unknown> {
    const answer = await this.api.POST("/v1/wrap/add", { ...options, body });
    return having<{ upstream: unknown }>("upstream", answer).upstream;
  }

  /** Searches one person's memories. Returns the store's own answer. */
  async search(body: BodyOf<"/v1/wrap/search">, options?: CallOptions): Promise<unknown> {
    const answer = await this.api.POST("/v1/wrap/search", { ...options, body });
    return having<{ upstream: unknown }>("upstream", answer).upstream;
  }

  /** Returns what `forget` would erase, and erases nothing. */
  async preview(erasure: Erasure, options?: CallOptions): Promise<Preview> {
    const body = { ...erasure, dry_run: true };
    return having<Preview>("manifest_hash", await this.api.POST("/v1/wrap/forget", { ...options, body }));
  }

  /** Erases a person or a scope from every store. All calls with one `idempotencyKey` cause one erasure. */
  async forget(body: Erasure, options: CallOptions & { idempotencyKey?: string } = {}): Promise<Receipt> {
    const { idempotencyKey, ...rest } = options;
    const params = { header: { "Idempotency-Key": idempotencyKey } };
    return verified(await this.api.POST("/v1/wrap/forget", { ...rest, params, body }));
  }

  /** Looks again for an erased person's data, under a new receipt. */
  async recheck(body: BodyOf<"/v1/wrap/recheck">, options?: CallOptions): Promise<Receipt> {
    return verified(await this.api.POST("/v1/wrap/recheck", { ...options, body }));
  }

  /** Returns a receipt, whatever its verdict. */
  async receipt(certificateId: string, options?: CallOptions): Promise<Receipt> {
    const params = { path: { certificate_id: certificateId } };
    const answer = await this.api.GET("/v1/wrap/receipts/{certificate_id}", { ...options, params });
    return having<Receipt>("certificate", answer);
  }

  /** Returns what each store holds on a person. Its `complete` is false if a read failed. */
  async export(person: Omit<BodyOf<"/v1/wrap/export">, "format">, options?: CallOptions): Promise<Export> {
    return having<Export>("stores", await this.api.POST("/v1/wrap/export", { ...options, body: person }));
  }
}

/** Returns the answer's body, if it has the field by which a `Body` is known. */
function having<Body>(field: keyof Body, { data, response }: Answer): Body {
  if (!(data && typeof data === "object" && field in data)) throw unexpectedAnswer(response.status, data);
  return data as Body;
}

function verified(answer: Answer): Receipt {
  const receipt = having<Receipt>("certificate", answer);
  if (receipt.verdict !== "verified") throw unexpectedAnswer(answer.response.status, receipt);
  return receipt;
}
