//! The OpenAPI document, checked against the server that it describes.

use std::collections::HashSet;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::harness::{Api, Node, Response, SHARED_EMBEDDED, Store, build_serve_command};

pub(crate) struct Operation {
    pub(crate) name: String,
    method: Method,
    /// The path, with a value for each parameter.
    path: String,
    pub(crate) declared: Value,
}

impl Operation {
    pub(crate) async fn list_all(api: &Api) -> Vec<Self> {
        let document = api.get("/openapi.json").await.expect_status(200);
        let mut operations = Vec::new();
        for (template, item) in document["paths"].as_object().unwrap() {
            let path: Vec<_> = template.split('/').map(|part| if part.starts_with('{') { "1" } else { part }).collect();
            operations.extend(item.as_object().unwrap().iter().map(|(method, declared)| Self {
                name: declared["operationId"].as_str().unwrap().into(),
                method: method.to_uppercase().parse().unwrap(),
                path: path.join("/"),
                declared: declared.clone(),
            }));
        }
        assert!(operations.len() > 30);
        operations
    }

    /// A request with the document's example as its body.
    pub(crate) fn build_example_request(&self, api: &Api, query: &str) -> RequestBuilder {
        let request = api.request(self.method.clone(), &format!("{}{query}", self.path));
        match self.declared["requestBody"]["content"].as_object().and_then(|content| content.values().next()) {
            // Its example names hosts, which the server would try to reach. This body is rejected first.
            Some(_) if self.name == "start_move" => request.body(r#"{"to": "./directory"}"#),
            Some(content) => request.body(content["example"].to_string()),
            None => request,
        }
    }
}

fn collect_references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => fields.values().flat_map(collect_references).chain(value["$ref"].as_str()).collect(),
        Value::Array(items) => items.iter().flat_map(collect_references).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn document_is_complete_and_has_no_internal_route() {
    let api = SHARED_EMBEDDED.node.api();
    let document = api.get("/openapi.json").await.expect_status(200);
    assert!(document["openapi"].as_str().unwrap().starts_with("3.1."));
    assert_eq!(document["components"]["securitySchemes"]["key"]["scheme"], "bearer");
    assert!(!document["paths"].to_string().contains("/internal"));
    for reference in collect_references(&document) {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} does not resolve");
    }
    let mut names = HashSet::new();
    for Operation { name, declared, .. } in Operation::list_all(&api).await {
        assert!(declared["summary"].is_string(), "{name} has no summary");
        let problem = &declared["responses"]["400"]["content"]["application/problem+json"];
        assert_eq!(problem["schema"]["$ref"], "#/components/schemas/Problem");
        assert!(names.insert(name));
    }
}

#[tokio::test]
async fn every_example_gets_declared_response() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    let api = node.api();
    for operation in Operation::list_all(&api).await {
        let response = operation.build_example_request(&api, "").send().await.unwrap();
        let name = &operation.name;
        let status = response.status();
        assert!(
            status.is_success() || status == if name == "start_move" { 400 } else { 404 },
            "{name} returned {status}"
        );
        let declared = &operation.declared["responses"][status.as_str()];
        assert!(declared.is_object(), "{name} does not declare {status}");
        if let Some(media_type) = response.headers().get("content-type") {
            let media_type = media_type.to_str().unwrap().split(';').next().unwrap();
            assert!(declared["content"][media_type].is_object(), "{name} does not declare {media_type}");
        }
    }
}

#[tokio::test]
async fn every_operation_rejects_unknown_query_parameter() {
    let api = SHARED_EMBEDDED.node.api();
    for operation in Operation::list_all(&api).await {
        Response::fetch(operation.build_example_request(&api, "?colour=red")).await.expect_problem(400, "`colour`");
    }
}
