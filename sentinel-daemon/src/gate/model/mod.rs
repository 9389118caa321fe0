//! Requests for a model. Their secrets are redacted or kept local, and they are never answered with an HTTP error:
//! an agent would then bench the provider for every conversation.

mod ask;
mod history;
mod local;
mod private;
mod prompt;
mod reading;
mod sigv4;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::{Response, StatusCode, Uri};
use sentinel_core::dialect::Call;
use sentinel_core::dialect::frame::Framing;
use sentinel_core::dialect::reply::{self, Writer};
use sentinel_core::policy::Verdict;

pub(super) use self::ask::{Ask, Plan};
pub(crate) use self::private::Private;
pub(super) use self::reading::Reading;
use super::http::body::{self, Body, Failure};
use super::http::coding::Decoder;
use super::http::upstream::Upstream;
use super::http::{Head, Stop, answer};
use super::verdict::Refusal;
use crate::record::Event;

/// `sent` is the body as it came, and `text` the same decompressed.
pub(super) async fn exchange(
    head: Head,
    call: Call,
    sent: Bytes,
    text: Bytes,
    upstream: &Upstream,
) -> Result<Response<Body>, Stop> {
    let path = head.path().to_owned();
    match serve(head, call.clone(), sent, text, upstream).await {
        Err(Stop::Refused(refusal)) => Ok(refuse(&call, &path, &refusal)),
        result => result,
    }
}

/// Refuses a request whose body cannot be read, if its head shows that it is for a model.
pub(super) fn refuse_unread(head: &Head, refusal: &Refusal) -> Option<Response<Body>> {
    let headers = &head.parts.headers;
    let stream = headers.get(ACCEPT).is_some_and(|accepted| accepted == "text/event-stream");
    // Chat services end paths in `/messages` too.
    let is_unclear = head.parts.uri.path().ends_with("/messages") && !headers.contains_key("anthropic-version");
    let like = serde_json::json!({"model": "unknown", "stream": stream, "messages": [], "input": [], "contents": []});
    let call = Call::detect("POST", head.path(), like.to_string().as_bytes()).filter(|_| !is_unclear)?;
    Some(refuse(&call, head.path(), refusal))
}

fn refuse(call: &Call, path: &str, refusal: &Refusal) -> Response<Body> {
    if refusal.status == history::FORGOTTEN {
        return answer(StatusCode::BAD_REQUEST, "application/json", history::forgotten_error());
    }
    let (status, reply) = match reply::notice_at(call, path, &refusal.message) {
        Some(notice) => (StatusCode::OK, notice),
        None => (StatusCode::BAD_REQUEST, reply::error(call, &refusal.message)),
    };
    answer(status, reply.content_type, reply.body)
}

/// As [`refuse`], in WebSocket messages.
pub(super) fn refusal_messages(call: &Call, refusal: &Refusal) -> Vec<Vec<u8>> {
    match refusal.status == history::FORGOTTEN {
        true => vec![history::forgotten_error()],
        false => reply::notice_messages(call, &refusal.message).unwrap_or_default(),
    }
}

async fn serve(
    mut head: Head,
    call: Call,
    sent: Bytes,
    text: Bytes,
    upstream: &Upstream,
) -> Result<Response<Body>, Stop> {
    head.link.settle()?;
    let findings = head.findings().await?;
    let destination = head.link.destination_of(&findings, head.claimed_host().as_deref()).await;
    let mut ask = Ask::new(head.link.clone(), call, head.path().to_owned(), text.clone(), destination);
    let (path, outgoing) = match ask.plan(&findings).await? {
        Plan::Local(turn) => {
            let writer =
                Writer::at(&ask.call, &ask.path).ok_or_else(|| Stop::Broken(anyhow::anyhow!("not a conversation")))?;
            let mut response = answer(StatusCode::OK, writer.content_type(), Bytes::new());
            let pieces = turn.answer(ask, writer).await.map(|piece| Ok(Frame::data(piece.into())));
            *response.body_mut() = StreamBody::new(pieces).boxed_unsync();
            return Ok(response);
        }
        Plan::Send { path, body } => (path, body),
    };
    let is_changed = path != ask.path || outgoing != text;
    if is_changed {
        rewrite(&mut head, &sent, &path, &outgoing)?;
    }
    let response = upstream.send(head.with_body(body::whole(if is_changed { outgoing } else { sent }))).await?;
    match response.status().is_success() {
        true => restore(ask, response).await.map_err(Stop::Broken),
        false => Ok(response.map(body::passed)),
    }
}

/// Fits the head to a changed request.
fn rewrite(head: &mut Head, sent: &[u8], path: &str, body: &[u8]) -> Result<(), Stop> {
    let signer = sigv4::Signer::of(head, sent).map_err(|reason| {
        Refusal::of(
            &head.link.group.reporter.report(head.link.describe(Event::verdict(Verdict::Block, reason))),
            StatusCode::FORBIDDEN,
        )
    })?;
    let mut uri = head.parts.uri.clone().into_parts();
    uri.path_and_query = path.parse().ok();
    head.parts.uri = Uri::from_parts(uri).map_err(|error| Stop::Broken(error.into()))?;
    head.parts.headers.remove(CONTENT_ENCODING);
    if let Some(codings) = head.parts.headers.get_mut(TRANSFER_ENCODING) {
        *codings = hyper::header::HeaderValue::from_static("chunked");
    }
    head.set_length(body.len());
    signer.map_or(Ok(()), |signer| signer.sign(head, body).map_err(Stop::Broken))
}

/// Passes a reply on as it arrives, with its placeholders restored.
async fn restore(ask: Ask, response: Response<Incoming>) -> Result<Response<Body>, Failure> {
    let (mut parts, body) = response.into_parts();
    let decoder = Decoder::of(&parts.headers)?;
    let content_type = parts.headers.get(CONTENT_TYPE).and_then(|name| name.to_str().ok()).unwrap_or_default();
    let framing = Framing::of(content_type, &ask.call);
    parts.headers.remove(CONTENT_ENCODING);
    let reply = Reply { body, decoder, reading: Reading::new(ask, framing), trailers: None, has_ended: false };
    let body = StreamBody::new(stream::try_unfold(reply, Reply::next));
    match parts.headers.get_mut(CONTENT_LENGTH) {
        Some(length) if framing == Framing::Whole => {
            let whole = BodyExt::collect(body).await?.to_bytes();
            *length = whole.len().into();
            Ok(Response::from_parts(parts, body::whole(whole)))
        }
        _ => {
            parts.headers.remove(CONTENT_LENGTH);
            Ok(Response::from_parts(parts, body.boxed_unsync()))
        }
    }
}

struct Reply {
    body: Incoming,
    decoder: Option<Decoder>,
    reading: Reading,
    trailers: Option<Frame<Bytes>>,
    has_ended: bool,
}

impl Reply {
    async fn next(mut self) -> Result<Option<(Frame<Bytes>, Self)>, Failure> {
        let mut out = Vec::new();
        while out.is_empty() && !self.has_ended {
            match (self.body.frame().await.transpose()?.map(Frame::into_data), &mut self.decoder) {
                (Some(Ok(piece)), None) => self.reading.push(&piece, &mut out)?,
                (Some(Ok(piece)), Some(decoder)) => {
                    let mut result = Ok(());
                    decoder.push(&piece, |text| {
                        result = result.clone().and_then(|()| self.reading.push(text, &mut out))
                    })?;
                    result?;
                }
                (end, decoder) => {
                    if let Some(decoder) = decoder {
                        self.reading.push(&decoder.finish()?, &mut out)?;
                    }
                    self.reading.finish(&mut out)?;
                    (self.trailers, self.has_ended) = (end.and_then(Result::err), true);
                }
            }
        }
        let frame = if out.is_empty() { self.trailers.take() } else { Some(Frame::data(out.into())) };
        Ok(frame.map(|frame| (frame, self)))
    }
}
