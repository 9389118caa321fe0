//! Rerouting, as a client in each dialect sees it.

mod client;
mod private;
mod replies;
mod requests;
