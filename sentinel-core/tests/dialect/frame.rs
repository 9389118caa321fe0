use sentinel_core::dialect::frame::{Framing, MAX_EVENT, Splitter, Writer};
use sentinel_core::dialect::{Call, Dialect, Error};

/// The name and data of each event that has data. No byte may be lost on the way.
pub(crate) fn split(framing: Framing, stream: &[u8], chunk: usize) -> Vec<(Option<String>, String)> {
    let (mut splitter, mut raw, mut events) = (Splitter::new(framing), Vec::new(), Vec::new());
    for chunk in stream.chunks(chunk).map(Some).chain([None]) {
        match chunk {
            Some(chunk) => splitter.push(chunk),
            None => splitter.finish(),
        }
        while let Some(event) = splitter.next_event().expect("a sound stream") {
            raw.extend_from_slice(event.raw);
            events.push((event.name(), String::from_utf8(event.data().into()).expect("text")));
        }
    }
    assert_eq!(raw, stream);
    events.retain(|(_, data)| !data.is_empty());
    events
}

#[test]
fn what_is_written_is_read_back_however_it_is_cut() {
    let texts = [r#"{"a":"}\\\"]","b":[{}]}"#, "{}"];
    for framing in [Framing::Sse, Framing::Lines, Framing::JsonArray, Framing::AwsEvents] {
        let (mut writer, mut stream) = (Writer::new(framing), Vec::new());
        texts.iter().for_each(|text| writer.event(Some("e"), text.as_bytes(), &mut stream));
        writer.finish(&mut stream);
        let name = matches!(framing, Framing::Sse | Framing::AwsEvents).then(|| "e".to_owned());
        for chunk in 1..=stream.len() {
            assert_eq!(split(framing, &stream, chunk), texts.map(|text| (name.clone(), text.into())));
        }
    }
}

#[test]
fn sse_has_three_line_ends_comments_and_several_data_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let stream =
            "\u{feff}data:0\n\n: ping\n\nevent: e\ndata: a\n: note\ndata:b\nid: 1\n\ndata: last".replace('\n', end);
        for chunk in 1..=stream.len() {
            let expected = [(None, "0".into()), (Some("e".into()), "a\nb".into()), (None, "last".into())];
            assert_eq!(split(Framing::Sse, stream.as_bytes(), chunk), expected);
        }
    }
}

#[test]
fn damaged_and_endless_events_are_refused() {
    let first = |framing, bytes: &[u8]| {
        let mut splitter = Splitter::new(framing);
        splitter.push(bytes);
        splitter.next_event().err()
    };
    let mut stream = Vec::new();
    Writer::new(Framing::AwsEvents).event(Some("e"), b"{}", &mut stream);
    for at in 4..stream.len() {
        let mut damaged = stream.clone();
        damaged[at] ^= 1;
        assert_eq!(first(Framing::AwsEvents, &damaged), Some(Error::DamagedStream));
    }
    assert_eq!(first(Framing::AwsEvents, &[0; 16]), Some(Error::DamagedStream));
    assert_eq!(first(Framing::Whole, &vec![0; MAX_EVENT + 1]), Some(Error::TooLarge));
}

#[test]
fn the_content_type_decides_before_the_call() {
    let of = |content_type, dialect| Framing::of(content_type, &Call { dialect, stream: true, model: None });
    assert_eq!(of("Text/Event-Stream; charset=utf-8", Dialect::Gemini), Framing::Sse);
    assert_eq!(of("application/json", Dialect::Gemini), Framing::JsonArray);
    assert_eq!(of("application/json", Dialect::Chat), Framing::Whole);
    assert_eq!(of("", Dialect::Responses), Framing::Sse);
}
