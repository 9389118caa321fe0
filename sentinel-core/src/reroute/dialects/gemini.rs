//! Requests in Gemini's `generateContent`.

use serde_json::{Value, json};

use super::{
    Conversation, Part, Reader, STUB, Turn, attachment, force_tool, json_format, list, only, parts, role, string,
    stub_blocks, text, tool, tool_call, tool_result, with,
};

/// Google's SDKs keep each chunk of a streamed reply as a message of its own.
pub(super) const READER: Reader = Reader { history: &["contents"], read, continues: |_, _| true, settings, stubs };

/// What Google documents as the signature of a function call that Gemini did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";

/// The member `name`, which Google takes in snake case and in camel case.
fn get<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    let is_named = |key: &str| {
        key.bytes()
            .filter(|&byte| byte != b'_')
            .map(|byte| byte.to_ascii_lowercase())
            .eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
    };
    members.find(|(key, _)| is_named(key)).map_or(&Value::Null, |(_, value)| value)
}

fn present<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    Some(get(object, name)).filter(|value| !value.is_null())
}

fn read(message: &Value) -> Turn {
    Turn::new(role(message), parts(&message["parts"], part))
}

fn part(item: &Value) -> Option<Part> {
    if item["thought"] == true {
        None
    } else if let Some(call) = present(item, "functionCall") {
        Some(tool_call(string(&call["id"]), string(&call["name"]), &call["args"]))
    } else if let Some(result) = present(item, "functionResponse") {
        let response = &result["response"];
        let alone = response.as_object().filter(|members| members.len() == 1);
        let output = alone.and_then(|members| members.get("output").or(members.get("result"))).unwrap_or(response);
        let content = std::iter::once(text(output)).chain(parts(&result["parts"], part));
        Some(tool_result(&result["id"], &result["name"], content.collect()))
    } else if let Some(data) = present(item, "inlineData") {
        Some(attachment(string(get(data, "mimeType")), string(&data["data"])))
    } else {
        present(item, "text").map(text).or(present(item, "fileData").map(|_| Part::LeftOut))
    }
}

fn settings(request: &Value, conversation: &mut Conversation) {
    let system = get(request, "systemInstruction");
    conversation.system = parts(system.get("parts").unwrap_or(system), part);
    let functions = list(&request["tools"]).iter().flat_map(|tools| list(get(tools, "functionDeclarations")));
    conversation.tools =
        functions.map(|function| tool(function, &schema(function, "parameters", "parametersJsonSchema"))).collect();

    let calling = get(get(request, "toolConfig"), "functionCallingConfig");
    let choice =
        match (string(&calling["mode"]).to_ascii_lowercase().as_str(), list(get(calling, "allowedFunctionNames"))) {
            ("any", [name]) => force_tool(name),
            ("any", _) => "required".into(),
            ("none", _) => "none".into(),
            _ => Value::Null,
        };
    conversation.set("tool_choice", choice);

    let config = get(request, "generationConfig");
    for name in ["temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"] {
        conversation.set(name, get(config, &name.replace('_', "")).clone());
    }
    conversation.set("max_tokens", get(config, "maxOutputTokens").clone());
    conversation.set("stop", get(config, "stopSequences").clone());
    if get(config, "responseMimeType") == "application/json" {
        conversation.set("response_format", json_format(&schema(config, "responseSchema", "responseJsonSchema")));
    }
}

/// The schema that `holder` gives in Google's own form or in JSON Schema.
fn schema(holder: &Value, own: &str, standard: &str) -> Value {
    present(holder, standard).cloned().unwrap_or_else(|| standardised(get(holder, own)))
}

/// Google's form has types in capitals, `nullable`, counts as strings, and keywords in either case.
fn standardised(schema: &Value) -> Value {
    if !schema.is_object() {
        return Value::Null;
    }
    let same = ["title", "description", "enum", "required", "default", "format", "pattern", "minimum", "maximum"];
    let mut standard = only(schema, &same);
    if let Some(kind) = schema["type"].as_str().map(str::to_ascii_lowercase).filter(|kind| kind != "type_unspecified") {
        standard["type"] = if schema["nullable"] == true { json!([kind, "null"]) } else { kind.into() };
    }
    for name in ["minItems", "maxItems", "minLength", "maxLength"] {
        if let Some(count) = get(schema, name).as_u64().or_else(|| string(get(schema, name)).parse().ok()) {
            standard[name] = count.into();
        }
    }
    if let Some(properties) = schema["properties"].as_object() {
        standard["properties"] = properties.iter().map(|(name, property)| (name, standardised(property))).collect();
    }
    if let Some(items) = present(schema, "items") {
        standard["items"] = standardised(items);
    }
    if let Some(choices) = present(schema, "anyOf") {
        standard["anyOf"] = list(choices).iter().map(standardised).collect();
    }
    standard
}

fn stubs(messages: &[&Value]) -> Vec<Value> {
    let stub = |message: &&Value| {
        let named = |kind| {
            list(&message["parts"]).iter().filter_map(move |part| Some(only(present(part, kind)?, &["id", "name"])))
        };
        let calls = named("functionCall")
            .map(|call| json!({"functionCall": with(call, "args", json!({})), "thoughtSignature": UNSIGNED}));
        let results = named("functionResponse")
            .map(|result| json!({"functionResponse": with(result, "response", json!({"output": STUB}))}));
        with(only(message, &["role"]), "parts", stub_blocks(json!({"text": STUB}), calls, results))
    };
    messages.iter().map(stub).collect()
}
