//! Reads a file that the user marked private. All of it is S3, not only its settings.

use std::path::Path;

use super::{Format, Learned, read};
use crate::lineage::samples;
use crate::secret::{Secret, Shape, Tier, Value};

/// Taints the text of the file at `path`, or a few stretches of it if it is not text.
pub fn read_private(path: &Path, bytes: &[u8]) -> Learned {
    let whole = |value: &[u8], shape| Secret {
        value: Value::new(value),
        name: "private content".into(),
        tier: Tier::S3,
        shape,
        services: Vec::new(),
    };
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        let secrets = samples(bytes).map(|sample| whole(sample, Shape::Token { public: Vec::new() })).collect();
        return Learned { secrets, ..Learned::default() };
    }
    let mut secrets = read(Format::Ini, path, bytes).secrets;
    secrets.iter_mut().for_each(|secret| secret.tier = Tier::S3);
    secrets.extend(Some(text.trim()).filter(|text| !text.is_empty()).map(|text| whole(text.as_bytes(), Shape::Prose)));
    Learned { secrets, ..Learned::default() }
}
