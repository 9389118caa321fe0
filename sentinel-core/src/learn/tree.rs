//! The one form that every structured file is parsed into. It keeps repeated keys, and every scalar as text.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use xmlparser::{ElementEnd, Token, Tokenizer};
use yaml_rust2::parser::{Event, Parser};

const DEEPEST: usize = 64;

pub(super) enum Node {
    /// A value's readings, the most common first.
    Text(Vec<String>),
    /// A map, or a list, whose items have empty keys.
    Group(Vec<(String, Node)>),
}

/// The text is not in its format, or is nested too deeply. A parser's own message could quote a secret.
pub(super) struct Malformed;

impl Node {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Text(vec![text.into()])
    }

    pub(super) fn entries(&self) -> &[(String, Node)] {
        match self {
            Self::Group(entries) => entries,
            Self::Text(_) => &[],
        }
    }

    pub(super) fn readings(&self) -> &[String] {
        match self {
            Self::Text(readings) => readings,
            Self::Group(_) => &[],
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub(super) fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.readings().first().map(String::as_str)
    }
}

/// JSON5, and so JSON, with or without comments.
pub(super) fn json(text: &str) -> Result<Node, Malformed> {
    json5::from_str(text).map_err(|_| Malformed)
}

pub(super) fn toml(text: &str) -> Result<Node, Malformed> {
    toml::from_str(text).map_err(|_| Malformed)
}

/// Reads events rather than values, so that `0123` stays as written and aliases are never multiplied out.
pub(super) fn yaml(text: &str) -> Result<Node, Malformed> {
    let (mut parser, mut tree) = (Parser::new_from_str(text), Builder::default());
    // For each open collection: whether it is a map, and the key that waits for its value.
    let mut open = vec![(false, None)];
    loop {
        let event = parser.next_token().map_err(|_| Malformed)?.0;
        let (is_map, key) = open.last_mut().ok_or(Malformed)?;
        match event {
            Event::Scalar(text, ..) if *is_map && key.is_none() => *key = Some(text),
            Event::Scalar(text, ..) => tree.add(key.take().unwrap_or_default(), Node::text(text)),
            Event::Alias(_) => *key = (*is_map && key.is_none()).then(String::new),
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                tree.open(key.take().unwrap_or_default())?;
                open.push((matches!(event, Event::MappingStart(..)), None));
            }
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                tree.close();
            }
            Event::StreamEnd => return tree.finish(),
            _ => {}
        }
    }
}

pub(super) fn xml(text: &str) -> Result<Node, Malformed> {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
    let readings = |raw: &str| {
        let unescaped = entities.iter().fold(raw.to_owned(), |text, (entity, letter)| text.replace(entity, letter));
        Node::Text(vec![unescaped, raw.to_owned()])
    };
    let mut tree = Builder::default();
    for token in Tokenizer::from(text) {
        match token.map_err(|_| Malformed)? {
            Token::ElementStart { local, .. } => tree.open(local.to_string())?,
            Token::Attribute { local, value, .. } => tree.add(local.to_string(), readings(&value)),
            Token::Text { text } | Token::Cdata { text, .. } if !text.trim().is_empty() => {
                tree.add(String::new(), readings(&text));
            }
            Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. } => tree.close(),
            _ => {}
        }
    }
    tree.finish()
}

#[derive(Default)]
struct Builder {
    entries: Vec<(String, Node)>,
    outer: Vec<(String, Vec<(String, Node)>)>,
}

impl Builder {
    fn add(&mut self, key: String, node: Node) {
        self.entries.push((key, node));
    }

    fn open(&mut self, key: String) -> Result<(), Malformed> {
        self.outer.push((key, std::mem::take(&mut self.entries)));
        if self.outer.len() > DEEPEST { Err(Malformed) } else { Ok(()) }
    }

    fn close(&mut self) {
        if let Some((key, outer)) = self.outer.pop() {
            let inner = std::mem::replace(&mut self.entries, outer);
            self.add(key, Node::Group(inner));
        }
    }

    fn finish(mut self) -> Result<Node, Malformed> {
        // A lone scalar is what YAML makes of text that is not YAML.
        if !self.outer.is_empty() || self.entries.iter().any(|(_, node)| !node.readings().is_empty()) {
            return Err(Malformed);
        }
        Ok(if self.entries.len() == 1 { self.entries.remove(0).1 } else { Node::Group(self.entries) })
    }
}

impl<'de> de::Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Depth(0).deserialize(from)
    }
}

#[derive(Clone, Copy)]
struct Depth(usize);

impl<'de> DeserializeSeed<'de> for Depth {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Node, D::Error> {
        if self.0 > DEEPEST {
            Err(de::Error::custom("nested too deeply"))
        } else {
            from.deserialize_any(Self(self.0 + 1))
        }
    }
}

macro_rules! visit_as_text {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Depth {
    type Value = Node;

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_f64: f64);
    visit_as_text!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Text(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(node) = list.next_element_seed(self)? {
            entries.push((String::new(), node));
        }
        Ok(Node::Group(entries))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key()? {
            entries.push((key, map.next_value_seed(self)?));
        }
        Ok(Node::Group(entries))
    }
}
