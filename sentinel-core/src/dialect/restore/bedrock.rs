//! Bedrock Converse. Amazon's own models answer `invoke` alike, with each event under its name.

use super::lane::Reader;
use super::pass::Pass;
use crate::dialect::json::Json;

const EVENTS: [&str; 4] = ["contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"];

pub(super) fn restore(event: Json, pass: &mut Pass) {
    for block in event.items_at("output.message.content") {
        for text in block.items_at("citationsContent.content").chain([block]) {
            pass.complete(Reader::User, text.get("text"));
        }
        pass.complete(Reader::Function, block.get("toolUse.input").filter(|_| !is_hosted(block)));
    }

    let event = EVENTS.iter().find_map(|name| event.get(name)).unwrap_or(event);
    let Some(index) = event.number_at("contentBlockIndex") else { return pass.close(&[]) };
    let key = [index, 0, 0];
    if let Some(delta) = event.get("delta") {
        let input = delta.get("toolUse.input").filter(|_| !pass.progress.hosted.contains(&key));
        for (reader, piece) in [(Reader::User, delta.get("text")), (Reader::Function, input)] {
            pass.piece(key, reader, piece, false, pass.same_form(b"contentBlockDelta", piece));
        }
    } else if event.get("start").is_some_and(is_hosted) {
        pass.progress.hosted.insert(key);
    } else {
        pass.close(&key);
    }
}

fn is_hosted(block: Json) -> bool {
    block.word_at("toolUse.type") == b"server_tool_use"
}
