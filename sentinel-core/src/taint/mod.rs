//! Finds tainted values again, in whatever form they are sent.
