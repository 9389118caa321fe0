//! Carries a private conversation on with the local model.
