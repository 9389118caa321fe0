//! INI files and their relatives: AWS profiles, `.pypirc`, `.my.cnf`, Git's configuration, properties.

use super::Source;
use crate::learn::harvest::{Harvest, Setting};
use crate::learn::lines::{self, Line};
use crate::learn::names::Meaning;
use crate::learn::tree::Node;
use crate::learn::value;

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    let sections = sections(harvest, source).into_iter().map(|(name, settings)| (name, Node::Group(settings)));
    source.walk.read(harvest, &Node::Group(sections.collect()));
}

/// The settings of each section. Lines that are no settings are read on the way.
pub(super) fn sections(harvest: &mut Harvest, source: &Source) -> Vec<(String, Vec<(String, Node)>)> {
    let (mut sections, mut name, mut settings) = (Vec::new(), "", Vec::new());
    for line in lines::split(source.text) {
        let title = match line {
            Line::Section(title) => title,
            // Terraform's `credentials "host" {`.
            Line::Other(text) if text.trim_end().ends_with('{') => text,
            Line::Setting { name, readings } => {
                settings.push((name.to_owned(), Node::Text(readings)));
                continue;
            }
            Line::Comment(text) | Line::Other(text) => {
                value::read(harvest, &Setting { doubtful: true, ..source.setting(Meaning::Public) }, text);
                continue;
            }
        };
        sections.push((name.to_owned(), std::mem::take(&mut settings)));
        // In `[http "https://host"]` the quoted part is what counts.
        name = title.split('"').nth(1).unwrap_or(title);
    }
    sections.push((name.to_owned(), settings));
    sections
}
