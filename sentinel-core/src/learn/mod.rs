//! Which files hold secrets, and how each is read.
