// The API reference, rendered from /openapi.json.

import { createElement, getElement } from "./dom.js";

/**
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string | string[]} [type]
 * @property {string} [description]
 * @property {Schema} [items]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema[]} [oneOf]
 * @property {Schema[]} [anyOf]
 * @property {Schema[]} [allOf]
 * @property {unknown[]} [enum]
 * @property {unknown} [default]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {number} [maxItems]
 *
 * @typedef {{description?: string, content?: Record<string, {schema?: Schema, example?: unknown}>}} Body
 * @typedef {{name: string, in: string, required?: boolean, description?: string, schema: Schema}} Parameter
 * @typedef {import("./dom.js").Child} Child
 *
 * @typedef {object} Operation
 * @property {string} method
 * @property {string} path
 * @property {string} operationId
 * @property {string[]} tags
 * @property {string} summary
 * @property {string} [description]
 * @property {Parameter[]} [parameters]
 * @property {Body} [requestBody]
 * @property {Record<string, Body>} responses
 * @property {{key?: string[]}[]} [security]
 *
 * @typedef {object} Api
 * @property {{version: string, description: string}} info
 * @property {{name: string, description: string}[]} tags
 * @property {Record<string, Record<string, Operation>>} paths
 * @property {{schemas: Record<string, Schema>, securitySchemes: {key: {description: string}}}} components
 */

/** @type {Api} */
const api = await (await fetch("openapi.json")).json();

/** @param {string} reference */
const getSchemaName = (reference) => reference.slice(reference.lastIndexOf("/") + 1);
/** @param {Schema} schema */
const resolveSchema = (schema) => (schema.$ref && api.components.schemas[getSchemaName(schema.$ref)]) || schema;
/** @param {Schema} schema */
const getVariants = (schema) => (schema.oneOf ?? schema.anyOf ?? schema.allOf ?? []).filter((it) => it.type !== "null");

/** Renders `text`, in which backticks mark code. */
function renderInlineMarkdown(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

/** Renders the block-level Markdown that descriptions use: paragraphs, and tables of two columns. */
function renderMarkdown(text = "") {
  return text.split("\n\n").map((block) => {
    if (!block.startsWith("|")) return createElement("p", {}, ...renderInlineMarkdown(block));
    const rows = block
      .split("\n")
      .slice(2)
      .map((line) => line.split("|"));
    return createElement(
      "dl",
      {},
      ...rows.map(([, term = "", meaning]) => renderRow(term.replaceAll("`", ""), ...renderInlineMarkdown(meaning))),
    );
  });
}

/**
 * @param {Schema} schema
 * @returns {Child[]}
 */
function renderType(schema) {
  if (schema.$ref) return [createElement("a", { href: `#${getSchemaName(schema.$ref)}` }, getSchemaName(schema.$ref))];
  if (schema.items) return ["list of ", ...renderType(schema.items)];
  if (schema.enum) return renderInlineMarkdown(schema.enum.map((value) => `\`${value}\``).join(" | "));
  const separator = schema.allOf ? " and " : " or ";
  const parts = getVariants(schema).flatMap((part, index) => [index > 0 && separator, ...renderType(part)]);
  if (parts.length > 0) return parts;
  const types = [schema.type ?? "any"].flat().filter((type) => type !== "null");
  return [types.join(" or ")];
}

/**
 * @param {string} name
 * @param {Schema} schema
 * @param {Child[]} notes
 * @param {string | undefined} description
 */
function renderField(name, schema, notes, description = schema.description ?? getVariants(schema)[0]?.description) {
  const limits = [
    Number.isSafeInteger(schema.maximum) && `${schema.minimum ?? 0} to ${schema.maximum}`,
    schema.maxItems !== undefined && `at most ${schema.maxItems}`,
    schema.default !== undefined && `${schema.default} by default`,
  ];
  const constraints = [...notes, ...limits].filter(Boolean).map((fact) => `, ${fact}`);
  const type = createElement("p", { class: "quiet" }, ...renderType(schema), ...constraints);
  return renderRow(name, type, createElement("p", {}, ...renderInlineMarkdown(description)));
}

/**
 * @param {string} term
 * @param {Child[]} definition
 */
function renderRow(term, ...definition) {
  return createElement(
    "div",
    {},
    createElement("dt", {}, createElement("code", {}, term)),
    createElement("dd", {}, ...definition),
  );
}

/**
 * Renders the fields of `schema`, including those of its inline variants.
 * @param {Schema} schema
 * @returns {HTMLElement[]}
 */
function renderFields(schema) {
  const rows = Object.entries(schema.properties ?? {}).map(([name, property]) =>
    renderField(name, property, [schema.required?.includes(name) && "required"]),
  );
  const inner = getVariants(schema).flatMap((part) => (part.$ref ? [] : renderFields(part)));
  return rows.length > 0 ? [createElement("dl", {}, ...rows), ...inner] : inner;
}

/** @param {unknown} value */
function renderExample(value) {
  return (
    value !== undefined && createElement("pre", {}, typeof value === "string" ? value : JSON.stringify(value, null, 2))
  );
}

/** @param {[string, Body]} response */
function renderResponse([status, { description, content = {} }]) {
  const bodies = Object.values(content).flatMap((body) => [
    body.schema && createElement("p", { class: "quiet" }, ...renderType(body.schema)),
    status < "400" && renderExample(body.example),
  ]);
  return renderRow(status, createElement("p", {}, ...renderInlineMarkdown(description)), ...bodies);
}

/** @param {Operation} operation */
function renderOperation({ method, path, operationId, summary, description, parameters = [], ...rest }) {
  const scope = rest.security?.[0]?.key?.[0];
  const body = Object.values(rest.requestBody?.content ?? {})[0];
  const renderResponses = (/** @type {boolean} */ isError) =>
    createElement(
      "dl",
      {},
      ...Object.entries(rest.responses).flatMap((it) => (it[0] >= "400" === isError ? renderResponse(it) : [])),
    );
  const parameterRows = parameters.map((it) =>
    renderField(it.name, it.schema, [`in the ${it.in}`, it.required && "required"], it.description),
  );
  return createElement(
    "article",
    { id: operationId, class: "card" },
    createElement("h3", {}, ...renderInlineMarkdown(summary)),
    createElement("code", {}, createElement("b", { class: "method" }, method.toUpperCase()), path),
    ...(description ? renderMarkdown(description) : []),
    createElement("p", { class: "quiet" }, ...renderInlineMarkdown(scope ? `Scope: \`${scope}\`` : "It needs no key.")),
    ...(parameterRows.length > 0
      ? [createElement("h4", {}, "Parameters"), createElement("dl", {}, ...parameterRows)]
      : []),
    ...(body?.schema
      ? [
          createElement("h4", {}, "Body: ", ...renderType(body.schema)),
          ...renderFields(resolveSchema(body.schema)),
          renderExample(body.example),
        ]
      : []),
    createElement("h4", {}, "Responses"),
    renderResponses(false),
    createElement("details", {}, createElement("summary", {}, "Errors"), renderResponses(true)),
  );
}

/** @param {[string, Schema]} entry */
function renderSchema([name, schema]) {
  const summary = [
    createElement("p", { class: "quiet" }, ...renderType(schema)),
    createElement("p", {}, ...renderInlineMarkdown(schema.description)),
  ];
  return createElement(
    "article",
    { id: name, class: "card" },
    createElement("h3", {}, name),
    ...summary,
    ...renderFields(schema),
  );
}

const operations = Object.entries(api.paths).flatMap(([path, item]) =>
  Object.entries(item).map(([method, operation]) => ({ ...operation, method, path })),
);
const [contents, reference] = [getElement("contents", HTMLElement), getElement("reference", HTMLElement)];
reference.append(
  createElement("h2", {}, `The API of Throng ${api.info.version}`),
  createElement("p", {}, ...renderInlineMarkdown(api.info.description)),
  createElement(
    "p",
    {},
    ...renderInlineMarkdown(`\`Authorization: Bearer\` carries ${api.components.securitySchemes.key.description}`),
  ),
);
for (const { name, description } of api.tags) {
  const tagged = operations.filter(({ tags }) => tags.includes(name));
  const links = tagged.map((it) =>
    createElement("a", { href: `#${it.operationId}` }, ...renderInlineMarkdown(it.summary)),
  );
  contents.append(createElement("h2", {}, name), ...links);
  reference.append(createElement("h2", {}, name), createElement("p", {}, description), ...tagged.map(renderOperation));
}
reference.append(createElement("h2", {}, "Types"), ...Object.entries(api.components.schemas).map(renderSchema));
// The browser resolved the URL's fragment before its target existed.
document.getElementById(location.hash.slice(1))?.scrollIntoView();
