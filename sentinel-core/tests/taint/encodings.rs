//! Writes bytes as common tools do.

use data_encoding::{BASE32, BASE64, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};

pub(crate) type Encode = fn(&[u8]) -> Vec<u8>;

pub(crate) const ALL: &[(&str, Encode)] = &[
    ("plain", <[u8]>::to_vec),
    ("base64", base64),
    ("base64url", |bytes| BASE64URL_NOPAD.encode(bytes).into()),
    ("base64 wrapped", |bytes| base64(bytes).chunks(76).collect::<Vec<_>>().join(&b'\n')),
    ("base32", |bytes| BASE32.encode(bytes).into()),
    ("hex", |bytes| HEXLOWER.encode(bytes).into()),
    ("HEX", |bytes| HEXUPPER.encode(bytes).into()),
    ("spaced hex", |bytes| each(bytes, |byte| format!("{byte:02x} "))),
    ("0x", |bytes| each(bytes, |byte| format!("0x{byte:02x}, "))),
    ("\\x", |bytes| each(bytes, |byte| format!("\\x{byte:02x}"))),
    ("xxd", xxd),
    ("hexdump -C", hexdump_canonical),
    ("od -x", od_words),
    ("od -tx1", |bytes| rows(bytes, |at, row| format!("{at:07o}{}", text(row, |byte| format!(" {byte:02x}"))))),
    ("od -c", od_characters),
    ("percent", percent),
    ("percent, all", |bytes| each(bytes, |byte| format!("%{byte:02X}"))),
    ("json", json),
    ("json, all", |bytes| escape(bytes, |_| None)),
    ("reversed", reversed),
    ("spaces", |bytes| separated(bytes, b" ")),
    ("dashes", |bytes| separated(bytes, b"-")),
    ("NULs", |bytes| separated(bytes, b"\0")),
];

pub(crate) fn base64(bytes: &[u8]) -> Vec<u8> {
    BASE64.encode(bytes).into()
}

pub(crate) fn xxd(bytes: &[u8]) -> Vec<u8> {
    rows(bytes, |at, row| {
        let words: Vec<_> = row.chunks(2).map(|word| HEXLOWER.encode(word)).collect();
        format!("{at:08x}: {:<39}  {}", words.join(" "), column(row))
    })
}

pub(crate) fn hexdump_canonical(bytes: &[u8]) -> Vec<u8> {
    rows(bytes, |at, row| {
        let halves: Vec<_> = row.chunks(8).map(|half| text(half, |byte| format!("{byte:02x} "))).collect();
        format!("{at:08x}  {:<49} |{}|", halves.join(" "), column(row))
    })
}

fn od_words(bytes: &[u8]) -> Vec<u8> {
    rows(bytes, |at, row| {
        let words = row.chunks(2).map(|word| format!(" {:02x}{:02x}", word.get(1).unwrap_or(&0), word[0]));
        format!("{at:07o}{}", words.collect::<String>())
    })
}

fn od_characters(bytes: &[u8]) -> Vec<u8> {
    let cell = |byte| match byte {
        0 => "  \\0".into(),
        b'\n' => "  \\n".into(),
        b' '..=b'~' => format!("   {}", char::from(byte)),
        _ => format!(" {byte:03o}"),
    };
    rows(bytes, |at, row| format!("{at:07o}{}", text(row, cell)))
}

pub(crate) fn percent(bytes: &[u8]) -> Vec<u8> {
    each(bytes, |byte| match byte {
        b' ' => "+".into(),
        _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    })
}

pub(crate) fn json(bytes: &[u8]) -> Vec<u8> {
    escape(bytes, |character| match character {
        '\n' => Some("\\n".into()),
        '"' | '\\' => Some(format!("\\{character}")),
        ' '..='~' => Some(character.into()),
        _ => None,
    })
}

fn escape(bytes: &[u8], short: fn(char) -> Option<String>) -> Vec<u8> {
    let long = |character: char| character.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04x}")).collect();
    String::from_utf8_lossy(bytes).chars().map(|c| short(c).unwrap_or_else(|| long(c))).collect::<String>().into()
}

pub(crate) fn reversed(bytes: &[u8]) -> Vec<u8> {
    characters(bytes).into_iter().rev().flatten().copied().collect()
}

pub(crate) fn separated(bytes: &[u8], separator: &[u8]) -> Vec<u8> {
    characters(bytes).join(separator)
}

fn characters(bytes: &[u8]) -> Vec<&[u8]> {
    match str::from_utf8(bytes) {
        Ok(text) => text.split_inclusive(|_| true).map(str::as_bytes).collect(),
        Err(_) => bytes.chunks(1).collect(),
    }
}

fn rows(bytes: &[u8], line: impl Fn(usize, &[u8]) -> String) -> Vec<u8> {
    bytes.chunks(16).enumerate().map(|(index, row)| line(16 * index, row) + "\n").collect::<String>().into()
}

fn column(row: &[u8]) -> String {
    text(row, |byte| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' }.into())
}

fn text(bytes: &[u8], write: impl Fn(u8) -> String) -> String {
    bytes.iter().copied().map(write).collect()
}

fn each(bytes: &[u8], write: impl Fn(u8) -> String) -> Vec<u8> {
    text(bytes, write).into()
}
