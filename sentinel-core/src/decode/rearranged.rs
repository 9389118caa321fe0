//! Text whose characters were reversed or set apart, which hides the escapes and dumps in it.

use std::iter;
use std::ops::Range;

use super::{Reader, Show, Sink};

/// Two lines of a dump.
const MARGIN: usize = 160;
const FEWEST_CHARACTERS: usize = 8;

/// Gathers signs of reversed text into stretches.
#[derive(Default)]
pub(super) struct Reversed {
    open: Option<Range<usize>>,
}

impl Reversed {
    pub(super) fn note(&mut self, text: &[u8], sign: Range<usize>, show: &mut impl Show) {
        let near = sign.start.saturating_sub(MARGIN)..text.len().min(sign.end + MARGIN);
        match &mut self.open {
            Some(open) if near.start <= open.end => open.end = open.end.max(near.end),
            _ => {
                self.finish(text, show);
                self.open = Some(near);
            }
        }
    }

    pub(super) fn finish(&mut self, text: &[u8], show: &mut impl Show) {
        let Some(stretch) = self.open.take() else { return };
        show(Reader::Reversed, stretch.clone());
        // `rev` turns each line around and keeps their order.
        if text[stretch.clone()].trim_ascii().contains(&b'\n') {
            show(Reader::ReversedLines, stretch);
        }
    }
}

pub(super) fn read_lines_reversed(text: &[u8], mut start: usize, sink: &mut impl Sink) {
    for line in text[start..].split(|&byte| byte == b'\n') {
        let end = start + line.len();
        (start..end).rev().for_each(|at| sink.copy(text, at..at + 1));
        sink.put(b"\n", start..end);
        start = end + 1;
    }
}

/// A copy across reversed lines goes on to the far sides of them. Within one line it is no wider than its ends.
pub(super) fn across_lines(text: &[u8], within: &Range<usize>, span: Range<usize>) -> Range<usize> {
    if !text[span.clone()].contains(&b'\n') {
        return span;
    }
    let in_line = |byte: &&u8| **byte != b'\n';
    span.start - text[within.start..span.start].iter().rev().take_while(in_line).count()
        ..span.end + text[span.end..within.end].iter().take_while(in_line).count()
}

/// Follows up signs of one separator after each character, and reads no character twice.
#[derive(Default)]
pub(super) struct Separated {
    done: usize,
}

impl Separated {
    pub(super) fn look(&mut self, text: &[u8], sign: Range<usize>, show: &mut impl Show) {
        if sign.start < self.done {
            return;
        }
        let separator = text[sign.start + 1];
        let mut start = sign.start;
        while start >= self.done + 2 && text[start - 1] == separator {
            start -= 2;
        }
        let (index, last) = characters(text, start, separator).enumerate().last().unwrap_or((0, start));
        self.done = last;
        if index + 1 >= FEWEST_CHARACTERS {
            show(Reader::Separated(separator), start..last + 1);
        }
    }
}

/// Where the characters stand. Tools that work line by line put no separator after a line break.
pub(super) fn characters(text: &[u8], start: usize, separator: u8) -> impl Iterator<Item = usize> {
    iter::successors(Some(start), move |&at| {
        let next = if text.get(at + 1) == Some(&separator) { at + 2 } else { at + 1 };
        (next < text.len() && (next == at + 2 || text[at] == b'\n')).then_some(next)
    })
}
