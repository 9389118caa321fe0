//! Compiles rules into the table that the kernel runs, by subset construction.
//!
//! A regex library would keep apart every set of patterns that has matched so far, which doubles the table with each.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use sentinel_ebpf::denial::{DENIED, END, State};

use super::rules::{ANY_FOLDERS, Rule};

const STATE_LIMIT: usize = 30_000;

/// What one position of a rule reads.
#[derive(Clone, Copy)]
enum Token {
    /// This byte of a name, in either case.
    Letter(u8),
    Exactly(u8),
    AnyLetter,
    AnyLetters,
    /// Any number of names. [`Self::InFolder`] comes next.
    AnyFolders,
    InFolder,
    /// The rule has matched, whatever follows.
    Denied,
    /// The path is a folder on the way to a rule's files, whatever follows.
    Leads,
}

type Positions = BTreeSet<usize>;

pub(super) fn compile(rules: &BTreeSet<Rule>) -> Result<Vec<State>> {
    let (mut tokens, mut start) = (vec![Token::Denied], Positions::new());
    let mut add = |rule: &Rule, goal, start: &mut Positions| {
        let first = tokens.len();
        tokens.extend(spell(rule).into_iter().chain([goal]));
        enter(&tokens, first, start);
    };
    rules.iter().for_each(|rule| add(rule, Token::Denied, &mut start));
    let mut folder_start = start.clone();
    for rule in rules.iter().flat_map(folders_on_the_way).collect::<BTreeSet<_>>().difference(rules) {
        // Remembering a match while the rest of the path is read would copy the table for each such folder.
        let is_plain_name = rule.root.is_none() && !rule.parts.concat().iter().any(|byte| b"*?".contains(byte));
        add(rule, if is_plain_name { Token::Denied } else { Token::Leads }, &mut folder_start);
    }

    let (mut sets, mut states) = (vec![start, folder_start], Vec::new());
    let mut numbers: HashMap<Positions, u16> = sets.iter().cloned().zip(0..).collect();
    let mut classes = HashMap::from([(Vec::new(), 0)]);
    while let Some(set) = sets.get(states.len()).cloned() {
        ensure!(sets.len() < STATE_LIMIT, "[deny] has too many patterns with wildcards: merge or spell out some");
        let mut number_after = |byte| {
            *numbers.entry(step(&tokens, &set, byte)).or_insert_with_key(|after| {
                sets.push(after.clone());
                (sets.len() - 1) as u16
            })
        };
        let mut next = [number_after(None); 256];
        let awaited = set.iter().flat_map(|&position| match tokens[position] {
            Token::Letter(byte) => [byte, byte.to_ascii_uppercase()],
            Token::Exactly(byte) => [byte; 2],
            _ => [b'/'; 2],
        });
        for byte in awaited.chain([b'/', END]).collect::<BTreeSet<_>>() {
            next[usize::from(byte)] = number_after(Some(byte));
        }
        let leads = set.iter().copied().filter(|&position| matches!(tokens[position], Token::Leads)).collect();
        let fresh = classes.len() as u16;
        states.push(State {
            next,
            class: if set.contains(&0) { DENIED } else { *classes.entry(leads).or_insert(fresh) },
        });
    }
    Ok(states)
}

/// The folders whose renaming could take a file out of `rule`. Those inside a denied folder are denied themselves.
fn folders_on_the_way(rule: &Rule) -> impl Iterator<Item = Rule> {
    let covers_all = rule.parts.ends_with(&[ANY_FOLDERS.into(), b"*".into()]);
    let ends = 1..rule.parts.len().saturating_sub(covers_all.into());
    ends.map(|end| Rule { parts: rule.parts[..end].to_vec(), root: rule.root })
}

fn spell(rule: &Rule) -> Vec<Token> {
    let mut tokens = Vec::new();
    for part in rule.parts.iter().rev() {
        if part == ANY_FOLDERS {
            tokens.extend([Token::AnyFolders, Token::InFolder]);
            continue;
        }
        tokens.extend(part.iter().map(|&byte| match byte {
            b'*' => Token::AnyLetters,
            b'?' => Token::AnyLetter,
            _ => Token::Letter(byte),
        }));
        tokens.push(Token::Exactly(b'/'));
    }
    tokens
        .extend(rule.root.iter().flat_map(|device| [END].into_iter().chain(device.to_le_bytes())).map(Token::Exactly));
    tokens
}

/// The positions after `byte`. `None` stands for each letter that no position awaits.
fn step(tokens: &[Token], set: &Positions, byte: Option<u8>) -> Positions {
    let (is_letter, mut after) = (!matches!(byte, Some(b'/' | END)), Positions::new());
    for &position in set {
        let next = match tokens[position] {
            Token::Letter(letter) if byte.is_some_and(|byte| byte.eq_ignore_ascii_case(&letter)) => position + 1,
            Token::Exactly(awaited) if byte == Some(awaited) => position + 1,
            Token::AnyLetter | Token::AnyFolders if is_letter => position + 1,
            Token::AnyLetters | Token::InFolder if is_letter => position,
            Token::InFolder if byte == Some(b'/') => position - 1,
            Token::Denied | Token::Leads => position,
            _ => continue,
        };
        enter(tokens, next, &mut after);
    }
    if after.iter().any(|&position| matches!(tokens[position], Token::Denied)) { Positions::from([0]) } else { after }
}

/// Adds a position, and those behind it that need no byte.
fn enter(tokens: &[Token], mut position: usize, set: &mut Positions) {
    loop {
        set.insert(position);
        position += match tokens[position] {
            Token::AnyLetters => 1,
            Token::AnyFolders => 2,
            _ => return,
        };
    }
}

#[cfg(test)]
mod tests {
    use sentinel_core::learn::Glob;

    use super::super::rules::{MOUNTED, as_written};
    use super::*;

    fn table(patterns: &[String]) -> Result<Vec<State>> {
        compile(&as_written(patterns)?)
    }

    fn class(states: &[State], start: usize, path: &str) -> u16 {
        let names = path.rsplit('/').filter(|name| !name.is_empty()).flat_map(|name| name.bytes().chain([b'/']));
        let bytes = names.chain([END]).chain(MOUNTED.to_le_bytes());
        bytes.fold(&states[start], |state, byte| &states[usize::from(state.next[usize::from(byte)])]).class
    }

    #[test]
    fn it_agrees_with_the_matcher_of_secret_paths() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut path = |start: &[&str], names: &[&str]| {
            let names: Vec<_> = (0..random.usize(1..5)).map(|_| names[random.usize(..names.len())]).collect();
            format!("{}{}", start[random.usize(..start.len())], names.join("/"))
        };
        let mut counts = [0; 2];
        for _ in 0..150 {
            let patterns = [(); 2].map(|()| path(&["", "/"], &["a", "Ab", "*b", "a*", "?", "*", "**", "é", "b/"]));
            let Ok(states) = table(&patterns) else { continue };
            let globs: Vec<_> =
                patterns.iter().flat_map(|text| Glob::of_file_or_folder(text).expect("valid")).collect();
            for _ in 0..60 {
                let path = path(&["/"], &["a", "b", "aB", "abb", "é", "x"]);
                let lower = path.to_ascii_lowercase();
                let names: Vec<&[u8]> = lower.split('/').skip(1).map(str::as_bytes).collect();
                let is_denied = globs.iter().any(|glob| glob.matches(&names));
                assert_eq!(class(&states, 0, &path) == DENIED, is_denied, "{patterns:?} on {path}");
                counts[usize::from(is_denied)] += 1;
            }
        }
        assert!(counts.iter().all(|&count| count > 500), "{counts:?}");
    }

    #[test]
    fn folders_share_a_class_if_they_lead_to_the_same_rules() {
        let states = table(&["/srv/*/keys".into(), ".aws/credentials".into()]).expect("valid");
        assert_eq!(class(&states, 1, "/srv/shop"), class(&states, 1, "/srv/blog"));
        assert_ne!(class(&states, 1, "/srv/shop"), class(&states, 1, "/tmp/shop"));
        assert_ne!(class(&states, 1, "/home/me/.aws"), 0);
        assert_eq!(class(&states, 1, "/srv/shop/src"), 0);
    }

    #[test]
    fn many_patterns_make_a_small_table() {
        let patterns = (0..60).map(|n| [format!("folder{n}/"), format!("*.kind{n}"), format!("/srv/app{n}/token")]);
        assert!(table(&patterns.flatten().collect::<Vec<_>>()).expect("valid").len() < 5000);
    }
}
