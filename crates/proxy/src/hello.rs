//! Tells from a client's first bytes which protocol it speaks, and which name a TLS hello holds.

/// No honest hello or request line comes near this.
pub(crate) const MAX_HELLO: usize = 64 * 1024;
const MAX_METHOD: usize = 32;
const HTTP2_FIRST_LINE: &[u8] = b"PRI * HTTP/2.0\r\n";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Hello {
    Tls {
        name: Option<String>,
    },
    /// It begins as TLS, and is malformed or too long.
    BrokenTls,
    Http1,
    Http2,
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unfinished {
    Tls,
    /// It may become an HTTP request line, or be all that another protocol has to say for now.
    Text,
}

pub(crate) fn read(bytes: &[u8]) -> Result<Hello, Unfinished> {
    match bytes {
        [] | [0x16] => Err(Unfinished::Text),
        [0x16, 3, ..] => read_tls(bytes),
        _ => read_request_line(bytes),
    }
}

/// There the client speaks first.
pub(crate) fn is_web_port(port: u16) -> bool {
    matches!(port, 80 | 443)
}

/// Whether a TLS hello names HTTP among its protocols, as every client of git does.
pub(crate) fn offers_http(hello: &[u8]) -> bool {
    // The second is the whole extension of a client that offers nothing but HTTP/2.
    [&b"\x08http/1."[..], b"\0\x10\0\x05\0\x03\x02h2"]
        .iter()
        .any(|name| hello.windows(name.len()).any(|it| it == *name))
}

/// As lenient as any server: what one of them could take for a request must not pass as "other".
fn read_request_line(bytes: &[u8]) -> Result<Hello, Unfinished> {
    if bytes.starts_with(HTTP2_FIRST_LINE) {
        return Ok(Hello::Http2);
    }
    let text = bytes.trim_ascii_start();
    let (method, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)).count());
    let target = rest.trim_ascii_start();
    let line = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match rest.first() {
        _ if method.len() > MAX_METHOD => Ok(Hello::Other),
        Some(byte) if !b" \t".contains(byte) => Ok(Hello::Other),
        _ if line.len() < rest.len() => {
            let names_version = line
                .windows(7)
                .any(|word| word.eq_ignore_ascii_case(b" HTTP/1") || word.eq_ignore_ascii_case(b"\tHTTP/1"));
            let is_usual = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT"]
                .iter()
                .any(|usual| method.eq_ignore_ascii_case(usual.as_bytes()));
            let has_target =
                target.starts_with(b"/") || target.starts_with(b"*") || line.windows(3).any(|mark| mark == b"://");
            Ok(if names_version && (is_usual || has_target) { Hello::Http1 } else { Hello::Other })
        }
        _ if bytes.len() < MAX_HELLO => Err(Unfinished::Text),
        _ => Ok(if target.is_empty() || target.starts_with(b"/") || target.starts_with(b"http") {
            Hello::Http1
        } else {
            Hello::Other
        }),
    }
}

/// The hello may span records.
fn read_tls(bytes: &[u8]) -> Result<Hello, Unfinished> {
    let (mut records, mut message) = (Cursor(bytes), Vec::new());
    while let Some((header, fragment)) = records.take(3).zip(records.prefixed(2)) {
        if header[0] != 0x16 || fragment.0.is_empty() {
            return Ok(Hello::BrokenTls);
        }
        message.extend_from_slice(fragment.0);
        if message[0] != 1 {
            return Ok(Hello::BrokenTls);
        }
        if let Some(hello) = Cursor(&message[1..]).prefixed(3) {
            return Ok(server_name(hello).map_or(Hello::BrokenTls, |name| Hello::Tls { name }));
        }
    }
    if bytes.len() < MAX_HELLO { Err(Unfinished::Tls) } else { Ok(Hello::BrokenTls) }
}

/// `None` if the hello is malformed, or holds two names, of which a server might take the other.
fn server_name(mut hello: Cursor<'_>) -> Option<Option<String>> {
    hello.take(2 + 32)?; // version and random
    hello.prefixed(1)?; // session
    hello.prefixed(2)?; // cipher suites
    hello.prefixed(1)?; // compression
    let mut extensions = if hello.0.is_empty() { hello } else { hello.prefixed(2)? };
    let mut found = None;
    while !extensions.0.is_empty() {
        let (kind, mut data) = (extensions.take(2)?, extensions.prefixed(2)?);
        if kind == [0, 0] {
            let mut list = data.prefixed(2)?;
            let (name_kind, name) = (list.take(1)?, list.prefixed(2)?);
            if name_kind != [0] || !list.0.is_empty() || found.is_some() {
                return None;
            }
            found = Some(String::from_utf8_lossy(name.0).into_owned());
        }
    }
    Some(found)
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// A field that begins with its length in `width` bytes.
    fn prefixed(&mut self, width: usize) -> Option<Self> {
        let length = self.take(width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.take(length).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn prefixed(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
    }

    fn hello_naming(names: &[&str], record_size: usize) -> Vec<u8> {
        let extension = |name: &&str| {
            [vec![0, 0], prefixed(2, &prefixed(2, &[vec![0], prefixed(2, name.as_bytes())].concat()))].concat()
        };
        let extensions: Vec<u8> = names.iter().flat_map(extension).collect();
        let body = [vec![3; 34], vec![0], prefixed(2, &[0x13, 1]), vec![1, 0], prefixed(2, &extensions)].concat();
        let message = [vec![1], prefixed(3, &body)].concat();
        message.chunks(record_size).flat_map(|fragment| [vec![0x16, 3, 1], prefixed(2, fragment)].concat()).collect()
    }

    #[test]
    fn a_hello_is_unfinished_until_its_last_byte_however_it_is_cut() {
        for record_size in [1, 3, 7, 1000] {
            let hello = hello_naming(&["a.test"], record_size);
            assert!((2..hello.len()).all(|length| read(&hello[..length]) == Err(Unfinished::Tls)));
            assert_eq!(read(&hello), Ok(Hello::Tls { name: Some("a.test".into()) }));
        }
    }

    #[test]
    fn a_hello_has_at_most_one_name() {
        assert_eq!(read(&hello_naming(&[], 1000)), Ok(Hello::Tls { name: None }));
        assert_eq!(read(&hello_naming(&["a.test", "b.test"], 1000)), Ok(Hello::BrokenTls));
    }

    #[test]
    fn whatever_a_server_could_take_for_http_is_http() {
        for text in ["GET / HTTP/1.1\r\n", "\r\n\r\nget  /x\thttp/1.0\n", "M-SEARCH * HTTP/1.1\r\n"] {
            assert_eq!(read(text.as_bytes()), Ok(Hello::Http1), "{text:?}");
            assert_eq!(read(&text.as_bytes()[..text.len() - 1]), Err(Unfinished::Text), "{text:?}");
        }
        for text in
            ["SSH-2.0-OpenSSH\r\n", "GET key\r\n", "SET proto HTTP/1.1\r\n", "EHLO a.test\r\n", "\0\0\0\x08", "*1\r\n"]
        {
            assert_eq!(read(text.as_bytes()), Ok(Hello::Other), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_hello_gives_no_name_that_it_does_not_hold(place in 0..70usize, byte: u8) {
            let mut hello = hello_naming(&["a.test"], 1000);
            let place = place % hello.len();
            hello[place] = byte;
            if let Ok(Hello::Tls { name: Some(name) }) = read(&hello) {
                prop_assert_eq!(name, String::from_utf8_lossy(&hello[hello.len() - 6..]));
            }
        }
    }
}
