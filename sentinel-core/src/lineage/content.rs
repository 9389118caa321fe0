//! Looks at what a tainted command has produced.

use std::io::Read;

use memchr::memmem;

use super::{Level, Taint};
use crate::inspect::Inspector;
use crate::learn::{is_random, is_word};
use crate::placeholder::Placeholder;
use crate::secret::{SHORTEST_TOKEN, Secret, Shape, Tier, Value};
use crate::taint::Setting;

/// The key name of output that may hold a secret in any form.
pub const DERIVED: &str = "derived output";
/// Derived output below this size passes, as a fragment below it does. `True` must not be tainted for good.
const SHORTEST_OUTPUT: usize = 16;
/// The base64 of 24 bytes.
const SHORTEST_BLOB: usize = 32;
/// In a request, session tokens and hashes are shorter than this.
const SHORTEST_SENT_BLOB: usize = 100;
/// The hex digits in a UUID, a commit, a container's id and the usual hashes.
const ID_LENGTHS: [usize; 4] = [32, 40, 64, 128];
/// Output with more blobs than this is tainted as one thing.
const BLOB_LIMIT: usize = 64;
/// A longer blob is indexed as prose, which takes far less memory.
const TOKEN_LIMIT: usize = 4096;
const SHORTEST_PIECE: usize = 5;
/// Output up to this size is searched for pieces that were cut out of a secret.
const PIECES_LIMIT: usize = 512;
/// How gzip, zip, zstd, xz, bzip2, 7-Zip, LZ4, OpenSSL, age and git's packs begin.
const MAGIC: [&[u8]; 10] = [
    b"\x1f\x8b\x08",
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ\0",
    b"1AY&SY",
    b"7z\xbc\xaf\x27\x1c",
    b"\x04\x22\x4d\x18",
    b"Salted__",
    b"age-encryption.org/",
    b"PACK\0\0\0\x02",
];

/// What must be looked for from now on, given that the agent has read `output` from a channel with this taint.
pub fn withheld(output: &[u8], taint: &Taint, inspector: &Inspector) -> Vec<Secret> {
    let text = String::from_utf8_lossy(output);
    let token = || Shape::Token { public: Vec::new() };
    let secret = |name: &str, value: &[u8], tier, shape| Secret {
        value: Value::new(value),
        name: name.into(),
        tier,
        shape,
        services: Vec::new(),
    };
    if taint.level >= Level::Scripted {
        let (name, text) = (DERIVED, text.trim());
        if text.len() < SHORTEST_OUTPUT && !(text.len() >= SHORTEST_TOKEN && is_random(text)) {
            return Vec::new();
        }
        if !taint.is_named && !may_disguise(output) {
            return Vec::new();
        }
        let binary = samples(output).filter(|_| str::from_utf8(output).is_err());
        let tokens = odd_stretches(text).map(str::as_bytes).chain(binary).take(BLOB_LIMIT);
        let mut secrets: Vec<Secret> =
            tokens.map(|blob| secret(name, &blob[..blob.len().min(TOKEN_LIMIT)], Tier::S3, token())).collect();
        secrets.push(secret(name, text.as_bytes(), Tier::S3, Shape::Prose));
        return secrets;
    }
    let is_new = |piece: &&str| inspector.find(piece.as_bytes(), Setting::Text).is_empty();
    let opaque = blobs(&text, SHORTEST_BLOB).filter(|_| taint.level == Level::Program).filter(is_new).take(BLOB_LIMIT);
    let mut secrets: Vec<Secret> = opaque
        .map(|blob| {
            secret(
                "opaque output",
                blob.as_bytes(),
                Tier::S2,
                if blob.len() > TOKEN_LIMIT { Shape::Prose } else { token() },
            )
        })
        .collect();
    if secrets.len() == BLOB_LIMIT || taint.level == Level::Program && is_packed(output) {
        secrets.push(secret("opaque output", text.as_bytes(), Tier::S2, Shape::Prose));
    }
    if output.len() > PIECES_LIMIT {
        return secrets;
    }
    let rest = inspector.redact(output, &inspector.find(output, Setting::Text));
    let rest = String::from_utf8_lossy(&rest);
    let words = rest.split(|letter: char| letter.is_whitespace() || letter == '=');
    for piece in words.filter(|word| (SHORTEST_PIECE..SHORTEST_OUTPUT).contains(&word.len())) {
        let mut touched = taint.secrets.iter().map(|&id| &inspector.get(id).secret);
        if let Some(whole) = touched.find(|whole| is_piece_of(piece, whole)) {
            let shape = if piece.len() < SHORTEST_TOKEN { Shape::Keyword } else { token() };
            secrets.push(secret(&whole.name, piece.as_bytes(), whole.tier, shape));
        }
    }
    secrets
}

/// Whether `data` is, or holds, something compressed, encrypted or encoded that cannot be read.
pub fn is_opaque(data: &[u8]) -> bool {
    is_packed(data) || data.utf8_chunks().any(|chunk| blobs(chunk.valid(), SHORTEST_SENT_BLOB).next().is_some())
}

/// Whether `data` could carry a secret in some disguise: it is not text, or a stretch of it is not made of words.
pub fn may_disguise(data: &[u8]) -> bool {
    let is_binary = |text: &str| {
        text.chars()
            .filter(|letter| letter.is_control() && !letter.is_whitespace() && *letter != '\x1b')
            .nth(3)
            .is_some()
    };
    str::from_utf8(data).ok().is_none_or(|text| is_binary(text) || odd_stretches(text).next().is_some())
}

/// The stretches of `text` in which no word stands for [`SHORTEST_OUTPUT`] letters and digits, or twice that many if
/// they are all numbers, as dates and sizes are.
fn odd_stretches(text: &str) -> impl Iterator<Item = &str> {
    let offset = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
    let mut tokens = text.split(|letter: char| !letter.is_alphanumeric()).filter(|token| !token.is_empty()).peekable();
    std::iter::from_fn(move || {
        loop {
            let first = tokens.by_ref().find(|token| !is_word(token))?;
            let run: Vec<&str> =
                [first].into_iter().chain(std::iter::from_fn(|| tokens.next_if(|token| !is_word(token)))).collect();
            let weight = |token: &&str| {
                if token.bytes().all(|byte| byte.is_ascii_digit()) { token.len() } else { 2 * token.len() }
            };
            if run.iter().map(weight).sum::<usize>() >= 2 * SHORTEST_OUTPUT {
                return Some(&text[offset(first)..offset(run[run.len() - 1]) + run[run.len() - 1].len()]);
            }
        }
    })
}

/// The content of a zlib stream, such as a loose object of git's, if it is one and holds no more than `limit` bytes.
pub fn unpacked(data: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    flate2::read::ZlibDecoder::new(data).take(limit as u64 + 1).read_to_end(&mut content).ok()?;
    (!content.is_empty() && content.len() <= limit).then_some(content)
}

/// Stretches of a binary file by which a copy is known. Its start is left out: files of one format share that.
pub fn samples(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    const COUNT: usize = 8;
    const HEADER: usize = 10;
    let stretches = data.get(HEADER.max(data.len() / 16)..).unwrap_or_default().chunks(64.max(data.len() / COUNT));
    stretches.filter_map(|stretch| stretch.chunks(64).find(|window| window.len() >= 16 && is_noise(window)))
}

/// Random bytes take about 57 different values in 64, and 30 in 32. Text and machine code take far fewer.
fn is_noise(window: &[u8]) -> bool {
    let mut seen = [false; 256];
    window.iter().for_each(|&byte| seen[usize::from(byte)] = true);
    let (kinds, high) =
        (seen.iter().filter(|&&seen| seen).count(), window.iter().filter(|byte| !byte.is_ascii()).count());
    kinds * 10 >= window.len() * 7 && (window.len()..=window.len() * 4).contains(&(high * 5))
}

fn is_piece_of(piece: &str, whole: &Secret) -> bool {
    let (Shape::Token { public }, value) = (&whole.shape, whole.value.expose()) else { return false };
    let is_plain =
        piece.bytes().all(|byte| byte.is_ascii_lowercase()) || piece.bytes().all(|byte| byte.is_ascii_digit());
    let is_public =
        |at: usize| public.iter().any(|range| range.contains(&at) && range.contains(&(at + piece.len() - 1)));
    piece.len() < value.len()
        && (!is_plain || is_random(&String::from_utf8_lossy(value)) && piece.len() >= SHORTEST_TOKEN)
        && memmem::find(value, piece.as_bytes()).is_some_and(|at| !is_public(at))
}

fn is_packed(data: &[u8]) -> bool {
    if str::from_utf8(data).is_ok() {
        return false;
    }
    let is_zlib = matches!(data, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]);
    let windows: Vec<bool> = data.chunks(64).filter(|window| window.len() >= 16).map(is_noise).collect();
    // A record of ids and hashes has noise in it too, but not for long.
    let is_long_noise = windows.windows(windows.len().clamp(1, 2)).any(|run| run.iter().all(|&noise| noise));
    is_zlib || is_long_noise || MAGIC.iter().any(|magic| memmem::find(data, magic).is_some())
}

/// The runs of base64, base32 or hex in `text` that are not paths, names, tokens with parts or known kinds of hash.
fn blobs(text: &str, shortest: usize) -> impl Iterator<Item = &str> {
    let is_digit = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '+' | '/' | '_' | '-');
    let words = text.split(|letter: char| letter.is_whitespace() || "\"'`,;&<>()[]{}".contains(letter));
    let is_named = |word: &&str| {
        let is_hash = word.len() < 200 && ["sha1", "sha256", "sha384", "sha512"].iter().any(|name| word.contains(name));
        is_hash || word.len() < 4096 && word.split('.').any(|part| part.starts_with("eyJ")) && word.contains(".eyJ")
    };
    let mut is_wrapped = false;
    let runs =
        words.filter(move |word| !is_named(word)).flat_map(move |word| word.split(move |letter| !is_digit(letter)));
    runs.filter(|run| !run.is_empty()).filter(move |run| {
        let is_hex = run.bytes().all(|byte| byte.is_ascii_hexdigit());
        let longest_part = run.split(['/', '_', '-']).map(str::len).max().unwrap_or_default();
        let is_blob = longest_part >= SHORTEST_OUTPUT
            && (if is_hex {
                !ID_LENGTHS.contains(&run.len())
            } else {
                run.split(['/', '_', '-']).filter(|part| is_random(part)).map(str::len).sum::<usize>() * 3
                    >= run.len() * 2
            })
            && Placeholder::find_all(run.as_bytes()).next().is_none();
        // The lines of a wrapped blob are each shorter than the whole.
        let continues = std::mem::replace(&mut is_wrapped, is_blob && !is_hex && matches!(run.len(), 64 | 76));
        is_blob && (run.len() >= shortest || continues)
    })
}

#[cfg(test)]
mod tests {
    use data_encoding::{BASE64, BASE64_MIME, HEXLOWER};

    use super::*;

    fn noise(length: usize, seed: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| random.u8(..)).take(length).collect()
    }

    #[test]
    fn ciphertext_is_opaque_in_any_wrapping() {
        for seed in 0..200 {
            let bytes = noise(160, seed);
            for form in [BASE64.encode(&bytes), BASE64_MIME.encode(&bytes), HEXLOWER.encode(&bytes)] {
                assert!(is_opaque(format!("{{\"d\":\"{form}\"}}").as_bytes()), "{form}");
            }
            assert!(is_opaque(&bytes), "{bytes:?}");
        }
    }

    #[test]
    fn a_blob_is_not_excused_by_what_it_happens_to_hold() {
        let half = BASE64.encode(&noise(300, 1));
        assert!(is_opaque(format!("{half}eyJ{half}sha1{half}").as_bytes()));
    }

    #[test]
    fn a_disguise_is_told_from_ordinary_output() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let secret: String = std::iter::repeat_with(|| random.alphanumeric()).take(28).collect();
            let spaced = |width: usize| secret.as_bytes().chunks(width).collect::<Vec<_>>().join(&b' ');
            for disguise in
                [spaced(28), spaced(12), spaced(1), format!("{:?}", secret.as_bytes()).into(), noise(40, seed)]
            {
                assert!(may_disguise(&disguise), "{}", String::from_utf8_lossy(&disguise));
            }
        }
        for ordinary in [
            "-rw-r--r-- 1 nobody nogroup 5340 Jan  2 13:00 backup.tgz",
            "Traceback (most recent call last):\n  File \"app.py\", line 12, in <module>\nKeyError: 'DATABASE_URL'",
            "export const totalPriceOf = (items) => items.reduce((a, b) => a + b.price, 0);",
            "2027-01-02T13:00:00.123Z connected to 127.0.0.1:5432",
        ] {
            assert!(!may_disguise(ordinary.as_bytes()), "{ordinary}");
        }
    }

    #[test]
    fn ordinary_bodies_are_not() {
        let jwt = format!("eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiIxIn0.{}", BASE64.encode(&noise(256, 1)));
        let record = [&b"\x0a\x10"[..], &noise(16, 2), b"\x12\x08GET /api/users\x18\x01\0\0\0\0"].concat().repeat(20);
        for body in
            [include_bytes!("content.rs"), "Здравствуйте, как дела? 你好".repeat(9).as_bytes(), jwt.as_bytes(), &record]
        {
            assert!(!is_opaque(body));
        }
    }

    #[test]
    fn a_programs_blobs_are_told_from_its_names_and_hashes() {
        let log = "ok tests/integration/test_user_account_settings_page.py::TestPasswordResetTokenExpiry PASSED \
                   9fceb02d0ae598e95dc970b74767f19372d61af8 123e4567-e89b-12d3-a456-426614174000 /tmp/pytest-of-a/tmpk3j2h1x9";
        assert_eq!(blobs(log, SHORTEST_BLOB).count(), 0);
        let blob = BASE64.encode(&noise(30, 3));
        assert_eq!(blobs(&format!("{log} data={blob}\n"), SHORTEST_BLOB).collect::<Vec<_>>(), [blob]);
    }
}
