//! Signs a request for AWS again after it has been changed, with the learned key that gave its first signature.

use anyhow::Context;
use aws_credential_types::Credentials;
use aws_lc_rs::digest::{SHA256, digest};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use data_encoding::HEXLOWER;
use hyper::header::{AUTHORIZATION, HOST};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sentinel_core::secret::Value;

use crate::gate::http::Head;
use crate::gate::http::body::Failure;

const CONTENT_HASH: &str = "x-amz-content-sha256";
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
/// The length of a secret access key.
const KEY_LENGTH: usize = 40;

pub(super) struct Signer {
    scope: Scope,
    key: Value,
}

/// What an `Authorization` header says about its signature.
struct Scope {
    key_id: String,
    region: String,
    service: String,
    time: std::time::SystemTime,
    headers: Vec<String>,
    signature: String,
}

impl Signer {
    /// `None` if the request is not signed. The error is why a signed one must be refused.
    pub(super) fn of(head: &Head, body: &[u8]) -> Result<Option<Self>, &'static str> {
        const UNKNOWN: &str = "a model request that needs editing but is signed (SigV4) with a secret access key that \
                               was not learned from a file or the environment, so that it cannot be signed again";
        let Some(header) = header(head, AUTHORIZATION.as_str()).filter(|header| header.starts_with("AWS4-")) else {
            return Ok(None);
        };
        let (scope, hash) = (Scope::of(head, header).ok_or(UNKNOWN)?, payload_hash(head, body));
        let inspector = head.link.group.agent.knowledge.inspector();
        let secrets = inspector.all().rev().map(|(_, known)| &known.secret);
        let is_named = |name: &str| name.to_ascii_lowercase().replace('_', "").contains("secretaccesskey");
        let (named, others): (Vec<_>, Vec<_>) = secrets.partition(|secret| is_named(&secret.name));
        let mut keys =
            named.into_iter().chain(others.into_iter().filter(|secret| secret.value.expose().len() == KEY_LENGTH));
        let gave_it =
            |key: &Value| scope.authorization(head, &hash, key).is_ok_and(|header| header.ends_with(&scope.signature));
        let key = keys.find(|secret| gave_it(&secret.value)).ok_or(UNKNOWN)?.value.clone();
        Ok(Some(Self { scope, key }))
    }

    pub(super) fn sign(&self, head: &mut Head, body: &[u8]) -> Result<(), Failure> {
        let hash = payload_hash(head, body);
        if let Some(stated) = head.parts.headers.get_mut(CONTENT_HASH) {
            *stated = hash.parse()?;
        }
        let authorization = self.scope.authorization(head, &hash, &self.key)?;
        head.parts.headers.insert(AUTHORIZATION, authorization.parse()?);
        Ok(())
    }
}

impl Scope {
    fn of(head: &Head, authorization: &str) -> Option<Self> {
        let field =
            |name: &str| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
        let [key_id, _, region, service, _] = field("Credential")?.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let time = DateTime::strptime("%Y%m%dT%H%M%SZ", header(head, "x-amz-date")?).ok()?;
        Some(Self {
            key_id: key_id.to_owned(),
            region: region.to_owned(),
            service: service.to_owned(),
            time: TimeZone::UTC.to_timestamp(time).ok()?.try_into().ok()?,
            headers: field("SignedHeaders")?.split(';').map(String::from).collect(),
            signature: format!("Signature={}", field("Signature")?),
        })
    }

    fn authorization(&self, head: &Head, payload_hash: &str, key: &Value) -> Result<String, Failure> {
        let identity = Credentials::new(&self.key_id, str::from_utf8(key.expose())?, None, None, "learned").into();
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let params = SigningParams::builder().identity(&identity).region(&self.region).name(&self.service);
        let params = params.time(self.time).settings(settings).build()?.into();

        let signed =
            head.parts.headers.iter().filter(|(name, _)| self.headers.iter().any(|signed| signed == name.as_str()));
        let mut signed: Vec<(&str, &str)> =
            signed.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))).collect();
        // HTTP/2 carries the host outside the headers.
        let host =
            header(head, HOST.as_str()).or(head.parts.uri.authority().map(|host| host.as_str())).unwrap_or_default();
        if !head.parts.headers.contains_key(HOST) {
            signed.push((HOST.as_str(), host));
        }
        let (url, payload) =
            (format!("https://{host}{}", head.path()), SignableBody::Precomputed(payload_hash.to_owned()));
        let request = SignableRequest::new(head.parts.method.as_str(), url, signed.into_iter(), payload)?;
        let (instructions, _) = sign(request, &params)?.into_parts();
        let made = instructions.headers().find(|(name, _)| *name == AUTHORIZATION).map(|(_, value)| value.to_owned());
        made.context("no signature was made")
    }
}

fn header<'a>(head: &'a Head, name: &str) -> Option<&'a str> {
    head.parts.headers.get(name)?.to_str().ok()
}

fn payload_hash(head: &Head, body: &[u8]) -> String {
    match header(head, CONTENT_HASH) {
        Some(UNSIGNED) => UNSIGNED.to_owned(),
        _ => HEXLOWER.encode(digest(&SHA256, body).as_ref()),
    }
}
