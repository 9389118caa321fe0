//! `.env` files, where any value may be a secret.

use std::collections::HashMap;

use super::Source;
use crate::learn::harvest::{Harvest, Setting};
use crate::learn::lines::{self, Line};
use crate::learn::names::{self, Meaning};
use crate::learn::tree::Node;
use crate::learn::walk::Walk;
use crate::learn::{looks, value};

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    let (mut settings, mut strays, mut values) = (Vec::new(), Vec::new(), HashMap::<_, String>::new());
    for line in lines::split(source.text) {
        match line {
            Line::Setting { name, mut readings } => {
                let Some(usual) = readings.first() else { continue };
                let expanded = lines::expand(usual, |name| values.get(name).map(String::as_str), true);
                if expanded != *usual {
                    readings.push(expanded.clone());
                }
                values.insert(name, expanded);
                settings.push((name.to_owned(), Node::Text(readings)));
            }
            Line::Section(text) | Line::Comment(text) | Line::Other(text) => strays.push(text.trim()),
        }
    }
    Walk { variables: true, ..source.walk }.read(harvest, &Node::Group(settings));

    let stray = source.setting(if source.walk.open { Meaning::Nothing } else { Meaning::Public });
    for text in strays {
        match text.split_once([' ', '\t']) {
            // The `=` was forgotten.
            Some((name, rest)) if name.contains('_') && !rest.contains(' ') && names::is_secret_name(name) => {
                value::read(harvest, &Setting { doubtful: true, ..Setting::new(name, Meaning::Likely) }, rest);
            }
            _ if text.contains([' ', ':']) || looks::is_random(text) => {
                value::read(harvest, &Setting { doubtful: true, ..stray }, text);
            }
            _ => {}
        }
    }
}
