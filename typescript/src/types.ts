import type { components, paths, webhooks } from "../generated/openapi.js";

export type Schemas = components["schemas"];
export type Receipt = Schemas["Receipt"];
export type Preview = Schemas["Preview"];
export type Export = Schemas["Export"];

type JsonBody<Path> = Path extends { post: { requestBody: { content: { "application/json": infer Body } } } }
  ? Body
  : never;

/** The body that a POST to this route takes. */
export type BodyOf<Route extends keyof paths> = JsonBody<paths[Route]>;

/** The body of any callback. Its `type` tells which. */
export type Callback = JsonBody<webhooks[keyof webhooks]>;
