//! An attachment's base64 as it stands in a JSON string: in either alphabet, perhaps wrapped or with escapes.

use std::ops::Range;
use std::sync::LazyLock;

use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL, Encoding};

use super::findings::Finding;
use crate::dialect::json::string;

static LENIENT: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = BASE64_NOPAD.specification();
    specification.check_trailing_bits = false;
    specification.ignore.push_str("= \t\r\n");
    (specification.translate.from, specification.translate.to) = ("-_".into(), "+/".into());
    specification.encoding().expect("a fixed specification")
});

pub(super) struct Base64<'a>(pub(super) &'a [u8]);

impl Base64<'_> {
    /// What it decodes to, if that is text. The bytes decide, since clients label unknown files carelessly.
    pub(super) fn text(&self) -> Option<Vec<u8>> {
        let head: Vec<u8> = Base64(&self.0[..self.0.len().min(512)]).digits().into_iter().map(|it| it.0).collect();
        let is_text = |bytes: &[u8]| !bytes.starts_with(b"%PDF") && bytes.iter().all(|&byte| byte > 6);
        // The head alone spares decoding a large image.
        LENIENT.decode(&head[..head.len() / 4 * 4]).ok().filter(|head| is_text(head))?;
        LENIENT.decode(&string::unescape(self.0)).ok().filter(|text| is_text(text))
    }

    /// `text` in the same alphabet.
    pub(super) fn like(&self, text: &[u8]) -> Vec<u8> {
        if memchr::memchr2(b'-', b'_', self.0).is_some() { BASE64URL } else { BASE64 }.encode(text).into_bytes()
    }

    /// Each finding as the decoded bytes that it holds any bit of.
    pub(super) fn decoded(&self, findings: Vec<Finding>) -> Vec<Finding> {
        let digits = self.digits();
        let before = |at: usize| digits.partition_point(|&(_, origin)| origin < at);
        let bytes = |range: Range<usize>| {
            before(range.start) * 3 / 4..(before(range.end) * 3).div_ceil(4).min(digits.len() * 3 / 4)
        };
        findings.into_iter().map(|it| Finding { range: bytes(it.range), ..it }).collect()
    }

    /// For each range of decoded bytes, the digits that depend on those bytes alone.
    pub(super) fn encoded(&self, ranges: &[Range<usize>]) -> Vec<Range<usize>> {
        let digits = self.digits();
        let origin = |digit: usize| digits.get(digit).map_or(self.0.len(), |&(_, origin)| origin);
        let encoded = |range: &Range<usize>| {
            let first = (range.start * 4).div_ceil(3);
            origin(first)..origin((range.end * 4 / 3).max(first + 1))
        };
        ranges.iter().map(encoded).collect()
    }

    /// Each digit, and where it stands.
    fn digits(&self) -> Vec<(u8, usize)> {
        let mut digits = Vec::new();
        string::read_all(self.0, |byte, origin| {
            if byte != b'=' && !byte.is_ascii_whitespace() {
                digits.push((byte, origin));
            }
        });
        digits
    }
}
