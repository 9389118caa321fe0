//! The stand-ins that a cloud model sees instead of secrets, such as `SENTINEL_SECRET_3fa91c07be42`.
//!
//! They hold only letters, digits and `_`, so they need no escaping in JSON, a shell, a URL or a settings file.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::memmem;

const STEM: &str = "SENTINEL_";
const TAG_DIGITS: usize = 12;

/// What stands in for derived output. It needs no escaping in JSON or in a shell's quotes.
pub const WITHHELD: &str = "[Sentinel withheld this output, because it may hold a secret that a command \
    transformed. Show secret files with cat or grep, where each secret appears as a placeholder that works in later commands. \
    Keep compressors, ciphers and inline scripts out of commands that read them.]";

/// A keyed, typed and stable name for a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placeholder {
    kind: Kind,
    tag: u64,
}

/// What a placeholder stands for, which decides where it is restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A credential. It is restored in tool calls only.
    Secret,
    /// Personal or private text. It is restored in tool calls and in replies to the user.
    Private,
    /// Output that may hold a secret in any form. The model gets [`WITHHELD`] instead, which is never restored.
    Withheld,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Secret, Self::Private];

    fn label(self) -> &'static str {
        match self {
            Self::Secret => "SECRET_",
            Self::Private | Self::Withheld => "PRIVATE_",
        }
    }
}

impl Placeholder {
    /// The length of the longest one.
    pub const LONGEST: usize = "SENTINEL_PRIVATE_".len() + TAG_DIGITS;

    /// The placeholder of `text`. Without `key` it tells nothing about the text, however guessable that is.
    pub fn of(key: &[u8; 32], kind: Kind, text: &[u8]) -> Self {
        let hash = blake3::keyed_hash(key, text);
        let tag = hash.as_bytes()[..TAG_DIGITS / 2].iter().fold(0, |tag, &byte| tag << 8 | u64::from(byte));
        Self { kind, tag }
    }

    /// What it stands for.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// Reads the start of `text`.
    pub fn read(text: &[u8]) -> Reading {
        let mut reading = Reading::Other;
        for kind in Kind::ALL {
            let head = STEM.len() + kind.label().len();
            if !STEM.bytes().chain(kind.label().bytes()).zip(text).all(|(expected, &found)| expected == found) {
                continue;
            }
            let digits = text.iter().skip(head).take(TAG_DIGITS).map_while(|&byte| tag_digit(byte));
            let (count, tag) = digits.fold((0, 0), |(count, tag), digit| (count + 1, tag << 4 | u64::from(digit)));
            reading = match count {
                TAG_DIGITS => Reading::Whole(Self { kind, tag }, head + count),
                _ if text.len() <= head + count => Reading::Prefix,
                0 => Reading::Other,
                _ => Reading::Damaged(head + count),
            };
        }
        reading
    }

    /// Each whole placeholder in `text`.
    pub fn find_all(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Self)> {
        memmem::find_iter(text, STEM).filter_map(|start| match Self::read(&text[start..]) {
            Reading::Whole(placeholder, length) => Some((start..start + length, placeholder)),
            _ => None,
        })
    }
}

fn tag_digit(byte: u8) -> Option<u32> {
    char::from(byte).to_digit(16).filter(|_| !byte.is_ascii_uppercase())
}

/// Each word in `text` that was meant as a placeholder: whole, cut short, mistyped or in another letter case.
///
/// Ordinary names such as `SENTINEL_SECRET_KEY` are not among them.
pub fn lookalikes(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static HEADS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let heads = Kind::ALL.map(|kind| format!("{STEM}{}", kind.label()));
        let spellings = heads.iter().flat_map(|head| [head.clone(), head.replace('_', "-")]);
        AhoCorasick::builder().ascii_case_insensitive(true).build(spellings).expect("four short words")
    });
    HEADS.find_iter(text).filter_map(|head| {
        let length = text[head.end()..].iter().take(TAG_DIGITS).take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let (word, tag) = (head.start()..head.end() + length, &text[head.end()..][..length]);
        let digits = tag.iter().filter(|byte| byte.is_ascii_digit()).count();
        let starts_right = Placeholder::read(&text[word.clone()]) != Reading::Other;
        let cut_short = starts_right && tag.iter().all(|&byte| tag_digit(byte).is_some());
        let recased = tag.iter().all(u8::is_ascii_hexdigit) && (length >= TAG_DIGITS / 2 || length > 1 && digits > 0);
        let mistyped = length >= TAG_DIGITS - 2 && digits >= 3;
        (cut_short || recased || mistyped).then_some(word)
    })
}

/// What a text starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// A placeholder of this many bytes.
    Whole(Placeholder, usize),
    /// The text ends where a placeholder could go on.
    Prefix,
    /// This many bytes of a placeholder whose tag stops short.
    Damaged(usize),
    /// Something else.
    Other,
}

impl fmt::Display for Placeholder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == Kind::Withheld {
            return out.write_str(WITHHELD);
        }
        write!(out, "{STEM}{}{:0TAG_DIGITS$x}", self.kind.label(), self.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depends_on_key_and_text_alone() {
        let of = |key, text| Placeholder::of(&[key; 32], Kind::Secret, text);
        assert_eq!(of(1, b"a"), of(1, b"a"));
        assert_ne!(of(1, b"a"), of(2, b"a"));
        assert_ne!(of(1, b"a"), of(1, b"b"));
    }

    #[test]
    fn reads_back_whole_cut_and_damaged() {
        for kind in Kind::ALL {
            let placeholder = Placeholder::of(&[7; 32], kind, b"value");
            let text = placeholder.to_string();
            assert_eq!(Placeholder::read(format!("{text}abc").as_bytes()), Reading::Whole(placeholder, text.len()));
            for cut in 0..text.len() {
                assert_eq!(Placeholder::read(&text.as_bytes()[..cut]), Reading::Prefix);
            }
            let short = &text[..text.len() - 1];
            assert_eq!(Placeholder::read(format!("{short} ").as_bytes()), Reading::Damaged(short.len()));
        }
        assert_eq!(Placeholder::read(b"SENTINEL_SECRET_NAME=1"), Reading::Other);
    }

    #[test]
    fn lookalikes_are_told_from_ordinary_names() {
        let found = |word: &str| lookalikes(format!("a={word}.").as_bytes()).collect::<Vec<_>>();
        for tag in ["3fa91c07be42", "3FA91C07BE42", "3fa91cO7be42", "3fa9", "a", ""] {
            let word = format!("SENTINEL_SECRET_{tag}");
            assert_eq!(found(&word).first(), Some(&(2..2 + word.len())), "{word}");
        }
        assert_eq!(found("sentinel_private_3fa91c07be42 Sentinel-Secret-3fa91c").len(), 2);
        assert_eq!(
            found("SENTINEL_SECRET_KEY SENTINEL_SECRET_ACCESS sentinel_private_data SENTINEL_PRIVATE_CA").len(),
            0
        );
    }
}
