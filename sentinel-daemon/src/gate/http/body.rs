//! Bodies: holding one back until it is judged, and sending one on.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::{HeaderMap, StatusCode};
use sentinel_core::policy::Verdict;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Stop;
use crate::gate::link::Link;
use crate::gate::verdict::Refusal;
use crate::record::Event;

/// The size of the largest model request, before and after decompression.
pub(in crate::gate) const MODEL_LIMIT: usize = 128 << 20;
/// An upload up to this size is judged whole, so that its server sees all of it or nothing.
const HOLD_LIMIT: usize = 4 << 20;
const HOLD_TIME: Duration = Duration::from_secs(10);
/// A body of unknown length that pauses this long may be waiting for an answer.
const PAUSE: Duration = Duration::from_millis(100);

pub(in crate::gate) type Failure = anyhow::Error;
pub(in crate::gate) type Body = UnsyncBoxBody<Bytes, Failure>;

/// The start of a request's body, or all of it.
pub(super) struct Held {
    pub(super) data: Bytes,
    pub(super) trailers: Option<HeaderMap>,
    pub(super) rest: Option<Incoming>,
}

impl Held {
    /// Holds as much of an upload as can be held without stalling it.
    pub(super) async fn briefly(link: &Link, body: Incoming) -> Result<Self, Stop> {
        let (end, may_wait) = (Instant::now() + HOLD_TIME, body.size_hint().exact().is_some());
        Self::hold(link, body, HOLD_LIMIT, || Some(if may_wait { end } else { end.min(Instant::now() + PAUSE) })).await
    }

    /// Holds all of what may be a model request.
    pub(super) async fn whole(link: &Link, body: Incoming) -> Result<Self, Stop> {
        let mut held = match body.size_hint().lower() > MODEL_LIMIT as u64 {
            true => Self { data: Bytes::new(), trailers: None, rest: Some(body) },
            false => Self::hold(link, body, MODEL_LIMIT + 1, || None).await?,
        };
        if held.rest.is_some() {
            let event =
                Event::verdict(Verdict::Block, format!("a model request larger than {} MiB", MODEL_LIMIT >> 20));
            link.refuse(event, StatusCode::PAYLOAD_TOO_LARGE).inspect_err(|_| discard(held.rest.take()))?;
        }
        Ok(held)
    }

    async fn hold(
        link: &Link,
        mut body: Incoming,
        limit: usize,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Self, Stop> {
        let expected = usize::try_from(body.size_hint().lower()).unwrap_or(limit).min(limit);
        let (mut data, mut trailers) = (BytesMut::new(), None);
        while data.len() < limit {
            let frame = match deadline() {
                Some(deadline) => timeout_at(deadline, body.frame()).await,
                None => Ok(body.frame().await),
            };
            let Ok(frame) = frame else { break };
            match frame.transpose().map_err(|error| broken(link, &error))?.map(Frame::into_data) {
                None => return Ok(Self { data: data.freeze(), trailers, rest: None }),
                Some(Ok(piece)) if data.is_empty() && body.is_end_stream() => {
                    return Ok(Self { data: piece, trailers, rest: None });
                }
                Some(Ok(piece)) => {
                    data.reserve(expected.saturating_sub(data.len()));
                    data.extend_from_slice(&piece);
                }
                Some(Err(frame)) => trailers = frame.into_trailers().ok(),
            }
        }
        Ok(Self { data: data.freeze(), trailers, rest: Some(body) })
    }
}

fn broken(link: &Link, error: &hyper::Error) -> Refusal {
    let cause = std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string);
    Refusal::of(
        &link.cannot_inspect(format!("a request whose body is malformed or cut short: {cause}")),
        StatusCode::BAD_REQUEST,
    )
}

/// Reads and drops the rest of a refused request for a while. A client that is still sending would miss the refusal.
pub(super) fn discard(rest: Option<Incoming>) {
    if let Some(mut rest) = rest {
        tokio::spawn(tokio::time::timeout(HOLD_TIME, async move { while let Some(Ok(_)) = rest.frame().await {} }));
    }
}

pub(in crate::gate) fn whole(data: Bytes) -> Body {
    Full::new(data).map_err(Failure::from).boxed_unsync()
}

pub(in crate::gate) fn passed(body: Incoming) -> Body {
    body.map_err(Failure::from).boxed_unsync()
}

/// `body`, which keeps `held` until it has been sent.
pub(super) fn holding(body: Body, held: impl Send + 'static) -> Body {
    body.map_err(move |failure| {
        let _held = &held;
        failure
    })
    .boxed_unsync()
}

/// A body that is written while it is read. The writer waits for the reader.
pub(in crate::gate) fn channel() -> (mpsc::Sender<Result<Frame<Bytes>, Failure>>, Body) {
    let (sender, mut receiver) = mpsc::channel(1);
    (sender, StreamBody::new(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context))).boxed_unsync())
}
