//! Validates every JSON result that any test gets against `docs/schema.json`.

use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

const COMMANDS: [&str; 12] = [
    "replay",
    "check",
    "info",
    "dump",
    "kernels",
    "verify",
    "diff",
    "reduce",
    "report",
    "coverage",
    "doctor",
    "self_test",
];

/// The published schema allows unknown fields, because later versions may add some. In the tests, a
/// field that the schema lacks is an error.
fn forbid_unknown_fields(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.values_mut().for_each(forbid_unknown_fields);
            if fields.contains_key("properties") {
                fields.insert("additionalProperties".into(), false.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(forbid_unknown_fields),
        _ => {}
    }
}

pub fn validate(command: &str, result: &Value) {
    static ALL: LazyLock<(Schemas, [SchemaIndex; COMMANDS.len()])> = LazyLock::new(|| {
        let mut schema =
            serde_json::from_slice(&std::fs::read(super::root().join("docs/schema.json")).unwrap())
                .unwrap();
        forbid_unknown_fields(&mut schema);
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.add_resource("file:///schema.json", schema).unwrap();
        let indices = COMMANDS.map(|name| {
            compiler.compile(&format!("file:///schema.json#/$defs/{name}"), &mut schemas).unwrap()
        });
        (schemas, indices)
    });
    let command = match command {
        "roundtrip" => "replay",
        "doctor" if result.get("self_test").is_some() => "self_test",
        other => other,
    };
    if let Some(at) = COMMANDS.iter().position(|it| *it == command) {
        ALL.0.validate(result, ALL.1[at]).unwrap_or_else(|error| panic!("{error:#}"));
    }
}
