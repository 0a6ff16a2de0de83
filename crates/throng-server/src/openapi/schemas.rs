//! Corrects the derived JSON schemas where a custom deserializer differs from them.

use serde_json::{Value, json};

/// The ids that callers choose, which a request may encode as integers.
const CALLER_DEFINED_ID_SCHEMAS: [&str; 4] = ["ChannelId", "Emoji", "Nonce", "UserId"];

/// `schemas` is the value of `components.schemas`.
pub(crate) fn correct_schemas(schemas: &mut Value) {
    inline_record_tags(schemas);
    // Only request schemas reject unknown fields.
    let definitions = schemas.as_object_mut().expect("`schemas` is an object").values_mut();
    definitions.filter(|schema| schema["additionalProperties"] == false).for_each(widen_types);
}

/// Whether a request may omit a body of `schema`. An absent body means `{}`, or an empty import.
pub(crate) fn is_body_optional(schema: &Value, schemas: &Value) -> bool {
    get_reference_name(schema).is_some_and(|name| schemas[name].get("required").is_none())
}

/// Moves `type` into each record. The derive combines the two with `allOf`, which cannot forbid additional properties
/// and which some client generators do not support.
fn inline_record_tags(schemas: &mut Value) {
    let mut variants = schemas["Record"]["oneOf"].take();
    for variant in variants.as_array_mut().expect("`Record` is a `oneOf`") {
        let tag = variant["allOf"][1]["properties"]["type"].take();
        *variant = variant["allOf"][0].take();
        let record = &mut schemas[get_reference_name(variant).expect("each variant is a `$ref`")];
        record["properties"]["type"] = tag;
        record["required"].as_array_mut().expect("each variant has a required field").push("type".into());
        record["additionalProperties"] = false.into();
    }
    schemas["Record"]["oneOf"] = variants;
}

/// Allows an integer for a caller-defined id, and the full range for an unsigned number.
fn widen_types(schema: &mut Value) {
    if get_reference_name(schema).is_some_and(|name| CALLER_DEFINED_ID_SCHEMAS.contains(&name)) {
        let reference = schema.as_object_mut().and_then(|fields| fields.remove("$ref"));
        let integer = json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX});
        schema["oneOf"] = json!([{"$ref": reference}, integer]);
        return;
    }
    if schema["minimum"] == 0 && schema["maximum"].is_null() {
        let format = schema.as_object_mut().and_then(|fields| fields.remove("format"));
        schema["maximum"] =
            if format.is_some_and(|format| format == "int32") { u32::MAX.into() } else { u64::MAX.into() };
    }
    match schema {
        Value::Object(fields) => fields.values_mut().for_each(widen_types),
        Value::Array(items) => items.iter_mut().for_each(widen_types),
        _ => {}
    }
}

/// Returns the name in the `$ref` of `schema`.
fn get_reference_name(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix("#/components/schemas/")
}
