import type { Receipt } from "./types.js";

/** A call did not succeed. `code` is stable: one of the HTTP API's, `no_answer` or `unexpected_answer`. */
export class QuietusError extends Error {
  override name = "QuietusError";

  constructor(
    readonly code: string,
    message: string,
    /** The HTTP status, if there was an answer. */
    readonly status?: number,
    /** The answer's whole body, such as a list's bad `rows`. */
    readonly body?: unknown,
    options?: { cause?: unknown },
  ) {
    super(`${code}: ${message}`, options);
    Object.defineProperty(this, "body", { enumerable: false }); // It may name a person, and errors get logged.
  }
}

/** The sidecar has signed a receipt, which says that data remains or that it could not tell. */
export class NotVerifiedError extends QuietusError {
  override name = "NotVerifiedError";

  constructor(readonly receipt: Receipt) {
    super(
      receipt.verdict,
      `receipt ${receipt.certificate.certificate_id} is not verified, and says why`,
      409,
    );
    Object.defineProperty(this, "receipt", { enumerable: false });
  }
}

/** The call destroys something, so it waits for a second person. Nothing has changed yet. */
export class ApprovalPendingError extends QuietusError {
  override name = "ApprovalPendingError";

  constructor(
    readonly approvalId: string,
    message: string,
    body: unknown,
  ) {
    super("awaits_approval", message, 428, body);
  }
}

/** No whole answer came. The sidecar may have done the work all the same. */
export class NoAnswerError extends QuietusError {
  override name = "NoAnswerError";

  constructor(origin: string, cause: unknown) {
    const message = `${origin} did not answer, and may or may not have done the work`;
    super("no_answer", message, undefined, undefined, { cause });
  }
}

/** Returns the error for an answer that is not a success. */
export async function errorOf(response: Response): Promise<QuietusError> {
  const body = await response.json().catch(() => undefined);
  if (typeof body?.code !== "string") return unexpectedAnswer(response.status);
  if (body.detail?.certificate) return new NotVerifiedError(body.detail);
  const message = typeof body.detail === "string" ? body.detail : "see this error's `body`";
  const approvalId = response.headers.get("quietus-approval");
  if (approvalId) return new ApprovalPendingError(approvalId, message, body);
  return new QuietusError(body.code, message, response.status, body);
}

export function unexpectedAnswer(status: number, body?: unknown): QuietusError {
  const message = `this ${status} is not the route's answer. Check the URL, and any proxy on the way`;
  return new QuietusError("unexpected_answer", message, status, body);
}
