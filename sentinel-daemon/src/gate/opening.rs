//! Tells a protocol from the first bytes that a client sends. Ports say nothing.

use rustls::server::Acceptor;

pub(super) enum Opening {
    Tls(Hello),
    /// It claims to be TLS and cannot be parsed.
    BrokenTls,
    Http1,
    Http2,
    Other,
    /// More bytes will tell.
    Unsure,
}

/// What a TLS client asks for.
pub(super) struct Hello {
    pub(super) name: Option<String>,
    pub(super) protocols: Vec<Vec<u8>>,
}

const LONGEST_METHOD: usize = 24;

impl Opening {
    pub(super) fn of(bytes: &[u8]) -> Self {
        if is_client_hello(bytes) {
            return hello(bytes);
        }
        let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
        match (&bytes[..method], &bytes[method..]) {
            (b"", [] | [0x16] | [0x16, 3] | [0x16, 3, _] | [0x16, 3, _, _] | [0x16, 3, _, _, _]) => Self::Unsure,
            _ if method == 0 || method > LONGEST_METHOD => Self::Other,
            (_, [] | [b' ']) => Self::Unsure,
            (b"PRI", [b' ', b'*', ..]) => Self::Http2,
            (b"GET" | b"POST" | b"PUT" | b"PATCH", [b' ', b'/', ..]) => Self::Http1,
            (_, [b' ', line @ ..]) => match memchr::memchr(b'\n', line).map(|end| line[..end].trim_ascii_end()) {
                Some(line) if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") => Self::Http1,
                Some(_) => Self::Other,
                None => Self::Unsure,
            },
            _ => Self::Other,
        }
    }

    /// The server's name, if the client's first bytes give it.
    pub(super) fn name_in(bytes: &[u8]) -> Option<String> {
        if let Self::Tls(hello) = Self::of(bytes) {
            return hello.name;
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        _ = httparse::Request::new(&mut headers).parse(bytes);
        let host = headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"))?;
        Some(super::host_of(&host.value.try_into().ok()?))
    }
}

pub(super) fn is_client_hello(bytes: &[u8]) -> bool {
    matches!(bytes, [0x16, 3, 0..=4, _, _, 1, ..])
}

fn hello(mut bytes: &[u8]) -> Opening {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            None => return Opening::BrokenTls,
            Some(None) => {}
            Some(Some(accepted)) => {
                let hello = accepted.client_hello();
                return Opening::Tls(Hello {
                    name: hello.server_name().map(|name| name.trim_end_matches('.').to_owned()),
                    protocols: hello.alpn().into_iter().flatten().map(Vec::from).collect(),
                });
            }
        }
    }
    Opening::Unsure
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_is_told_from_protocols_that_look_like_it() {
        assert!(matches!(Opening::of(b"POST /up"), Opening::Http1));
        assert!(matches!(Opening::of(b"CONNECT a.test:443 HTTP/1.1\r\n"), Opening::Http1));
        assert!(matches!(Opening::of(b"PRI * HTTP/2.0\r\n"), Opening::Http2));
        assert!(matches!(Opening::of(b"PO"), Opening::Unsure));
        for other in
            ["GET key\r\n", "SSH-2.0-x\r\n", "EHLO a.test\r\n", "OPTIONS * RTSP/1.0\r\n", "*1\r\n$4\r\nPING\r\n"]
        {
            assert!(matches!(Opening::of(other.as_bytes()), Opening::Other), "{other}");
        }
        assert_eq!(Opening::name_in(b"GET / HTTP/1.1\r\nHost: A.test:81\r\n\r\n").unwrap(), "a.test");
    }
}
