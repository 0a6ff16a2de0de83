//! Builds the published OpenAPI document: the handlers' declarations, plus the errors that the dispatcher adds.

mod schemas;

use bytes::Bytes;
use serde_json::{Value, json};
use throng_model::{
    ChannelId, Code, Cursor, Emoji, Error, EventKind, MembershipChange, MessageId, MessagesDeleted, Problem,
    ReactionChange, UserId,
};
use utoipa::OpenApi;

use crate::http::{auth::Scope, error, route_table::Access};

/// An operation with this tag is routed and authorized like any other, but omitted from the published document.
pub(crate) const INTERNAL_TAG: &str = "internal";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Throng",
        description = "The message store for chat: history, reactions, read states and events. It is called by your \
                       own backend, which owns accounts and permissions."
    ),
    tags(
        (name = "messages", description = "Send, read, edit and delete."),
        (name = "reactions", description = "A message's reactions and their users."),
        (name = "pins", description = "A channel's pinned messages."),
        (name = "channels", description = "Channels and their members."),
        (name = "read states", description = "How far each member has read, and their badges."),
        (name = "events", description = "Changes as they happen."),
        (name = "history", description = "Import and export."),
        (name = "users", description = "A user's messages, and their erasure."),
        (name = "operations", description = "Health, metrics and the cluster."),
    ),
    // Schemas that only parameters, events or errors refer to, which no handler's body registers.
    components(schemas(
        ChannelId, Cursor, Emoji, EventKind, MembershipChange, MessageId, MessagesDeleted, Problem, ReactionChange,
        UserId
    ))
)]
pub(crate) struct ApiDoc;

/// Returns the body of `/openapi.json`.
pub(crate) fn encode_document(mut document: Value) -> Bytes {
    let mut schemas = document["components"]["schemas"].take();
    schemas::correct_schemas(&mut schemas);
    let paths = document["paths"].as_object_mut().expect("there are routes");
    paths.retain(|_, item| {
        let operations = item.as_object_mut().expect("a path holds operations");
        operations.retain(|_, operation| operation["tags"][0] != INTERNAL_TAG);
        operations.values_mut().for_each(|operation| add_error_responses(operation, &schemas));
        !operations.is_empty()
    });
    document["components"]["schemas"] = schemas;
    document["info"]["license"] = json!({"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")});
    document["servers"] = json!([{"url": "/"}]);
    document["components"]["securitySchemes"]["key"] = json!({
        "type": "http",
        "scheme": "bearer",
        "description": "THRONG_API_KEY, or a key from the keys file. Each operation names the least scope that it \
                        needs: `read`, `write` or `admin`. A server without a key requires none.",
    });
    serde_json::to_vec(&document).expect("a JSON value is serializable").into()
}

/// Adds the error responses that apply to `operation`, and each error response's body and headers.
fn add_error_responses(operation: &mut Value, schemas: &Value) {
    if let Some(body) = operation.get_mut("requestBody") {
        let mut contents = body["content"].as_object().expect("a body has a media type").values();
        body["required"] = (!contents.all(|content| schemas::is_body_optional(&content["schema"], schemas))).into();
    }
    let access = Access::from_operation(operation);
    let has_body = operation.get("requestBody").is_some();
    let requires_key = access != Access::Public;
    let is_write = matches!(access, Access::Key(Scope::Write | Scope::Admin));
    let common_errors = [
        (true, Code::InvalidRequest, "A field or parameter is missing, unknown, malformed or exceeds a limit."),
        (requires_key, Code::Unauthorized, "The key is missing or wrong."),
        (true, Code::Forbidden, "The key's scope is insufficient, or the request is cross-origin."),
        (operation["parameters"][0]["in"] == "path", Code::NotFound, "A path parameter is missing."),
        (has_body, Code::RequestTimeout, "Reading the body timed out."),
        (has_body, Code::BodyTooLarge, "The body has more than 4 MiB."),
        (requires_key, Code::Internal, "The server had an internal error, or its store is corrupt."),
        (requires_key, Code::Overloaded, "The server is overloaded, or its store is unreachable. Retry the request."),
        (is_write, Code::StorageFull, "The disk is full, and nothing was written."),
    ];
    let responses = operation["responses"].as_object_mut().expect("a handler declares its responses");
    for (_, code, description) in common_errors.into_iter().filter(|&(applies, ..)| applies) {
        responses.entry(code.status().to_string()).or_insert_with(|| json!({"description": description}));
    }
    for (status, response) in responses.iter_mut().filter(|(status, _)| status.as_str() >= "400") {
        let mut content = json!({"schema": {"$ref": "#/components/schemas/Problem"}});
        let is_versioned = response["description"].as_str().is_some_and(|text| text.contains("`if_version`"));
        let conflict = if is_versioned { Code::VersionConflict } else { Code::Conflict };
        let mut codes = common_errors.iter().map(|&(_, code, _)| code).chain([conflict, Code::MessageDeleted]);
        if let Some(code) = codes.find(|code| code.status().to_string() == *status) {
            let detail = response["description"].as_str().unwrap_or_default();
            content["example"] = json!(Problem::from(Error::new(code, detail)));
        }
        response["content"] = json!({error::MEDIA_TYPE: content});
        if status == "503" {
            response["headers"]["Retry-After"] =
                json!({"description": "The seconds to wait.", "required": true, "schema": {"type": "integer"}});
        }
    }
}
