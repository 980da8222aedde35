export type { components, operations, paths, webhooks } from "../generated/openapi.js";
export { type Genuine, NotGenuineError, type RefusalCode, verifyReceipt } from "../generated/verifier.mjs";
export { type CallOptions, Quietus } from "./client.js";
export { ApprovalPendingError, NoAnswerError, NotVerifiedError, QuietusError } from "./errors.js";
export type { ClientOptions } from "./transport.js";
export type { Callback, Export, Preview, Receipt, Schemas } from "./types.js";
