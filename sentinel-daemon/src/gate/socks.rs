//! Notices a SOCKS handshake in a plain stream, so that what is tunnelled through it is inspected as itself.

use std::net::{Ipv4Addr, Ipv6Addr};

/// The host and port that the client's `number`th message asks a proxy for, if it is such a request.
pub(super) fn target(number: usize, message: &[u8]) -> Option<(String, u16)> {
    let text = |name: &[u8]| Some(str::from_utf8(name).ok()?.to_ascii_lowercase());
    let (host, port) = match (number, message) {
        // After the greeting, and perhaps a login.
        (1 | 2, [5, 1, 0, kind, rest @ ..]) => {
            let (address, port) = rest.split_last_chunk()?;
            let host = match (kind, address) {
                (1, _) => Ipv4Addr::from(<[u8; 4]>::try_from(address).ok()?).to_string(),
                (4, _) => Ipv6Addr::from(<[u8; 16]>::try_from(address).ok()?).to_string(),
                (3, [length, name @ ..]) if usize::from(*length) == name.len() => text(name)?,
                _ => return None,
            };
            (host, *port)
        }
        (0, &[4, 1, high, low, 0, 0, 0, 1..=255, ref names @ .., 0]) => {
            (text(names.rsplit(|&byte| byte == 0).next()?)?, [high, low])
        }
        (0, &[4, 1, high, low, a, b, c, d, .., 0]) => (Ipv4Addr::new(a, b, c, d).to_string(), [high, low]),
        _ => return None,
    };
    Some((host, u16::from_be_bytes(port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_version() {
        assert_eq!(target(1, b"\x05\x01\x00\x03\x06A.test\x01\xbb"), Some(("a.test".into(), 443)));
        assert_eq!(target(2, b"\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50"), Some(("192.0.2.1".into(), 80)));
        assert_eq!(target(0, b"\x04\x01\x00\x50\x00\x00\x00\x01me\x00a.test\x00"), Some(("a.test".into(), 80)));
        assert_eq!(target(0, b"\x04\x01\x00\x50\xc0\x00\x02\x01\x00"), Some(("192.0.2.1".into(), 80)));
        assert_eq!(target(0, b"\x05\x01\x00"), None);
    }
}
