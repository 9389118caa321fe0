//! JSON by byte ranges, so that one part can change while every other byte stays as it came.

pub(super) mod skim;
