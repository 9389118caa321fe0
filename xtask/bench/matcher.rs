//! The matcher beside plain aho-corasick, which is given each value in eight forms and finds no fragments.

use aho_corasick::AhoCorasick;
use anyhow::{Result, ensure};
use data_encoding::{BASE32, BASE64, HEXLOWER, HEXUPPER};
use sentinel_core::secret::{Secret, SecretId, Shape, Tier, Value};
use sentinel_core::taint::{Matcher, Setting};

use crate::{median, text, time, token};

const MEGABYTES: usize = 16;

pub(crate) fn throughput() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let haystack = text(&mut rng, MEGABYTES * 1_000_000);
    for count in [10, 10_000] {
        let values: Vec<String> = (0..count).map(|_| token(&mut rng)).collect();
        let mut matcher = Matcher::default();
        let mut learn = |id, value: &String| time(|| matcher.add(SecretId(id), &secret(value))).0;
        let learning: Vec<f64> = (0..).zip(&values).map(|(id, value)| learn(id, value)).collect();
        let (rebuilding, peer) = time(|| AhoCorasick::new(values.iter().flat_map(|value| forms(value))));
        let (peer, haystack) = (peer?, format!("{haystack} {}\n", values[0]));

        let ours = speed(|| matcher.find(haystack.as_bytes(), Setting::Text).len())?;
        let theirs = speed(|| peer.find_iter(&haystack).count())?;
        println!("  {count:>6} values: {ours:.0} MB/s, {:.2}x aho-corasick's {theirs:.0} MB/s", ours / theirs);
        let one_more = median(learning[count - 5..].to_vec());
        println!("          one more value: {one_more:.3} ms, against {rebuilding:.1} ms to rebuild aho-corasick");
    }
    Ok(())
}

fn speed(count_matches: impl Fn() -> usize) -> Result<f64> {
    let (times, counts): (Vec<f64>, Vec<usize>) = (0..5).map(|_| time(&count_matches)).unzip();
    ensure!(counts.iter().all(|&count| count == 1), "one value was planted, but the matches were {counts:?}");
    Ok(MEGABYTES as f64 * 1e3 / median(times))
}

fn secret(value: &str) -> Secret {
    let shape = Shape::Token { public: Vec::new() };
    Secret { value: Value::new(value), name: "KEY".to_owned(), tier: Tier::S2, shape, services: Vec::new() }
}

fn forms(value: &str) -> Vec<String> {
    let bytes = value.as_bytes();
    let mut forms = vec![value.to_owned(), value.chars().rev().collect()];
    forms.extend([HEXLOWER, HEXUPPER, BASE32].map(|encoding| encoding.encode(bytes)));
    forms.extend((0..3).map(|shift| BASE64.encode(&bytes[shift..shift + 36])));
    forms
}
