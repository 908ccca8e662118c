//! Signs a body in `aws-chunked` again. Each signature follows from the one before, and the length stays the same.

use super::signer::{Signer, sha256};
use crate::Unsignable;

/// A chunk's signature stands before it, so it is held whole. The SDKs send 64 or 128 KiB.
const MAX_CHUNK: usize = 16 << 20;
const MAX_LINE: usize = 4096;
const SIGNATURE_LENGTH: usize = 64;
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature:";

pub struct ChunkSigner {
    signer: Signer,
    previous: String,
    pending: Vec<u8>,
    /// The trailers so far, once the last chunk has passed.
    trailers: Option<String>,
}

impl ChunkSigner {
    pub(super) fn new(signer: Signer, seed: String) -> Self {
        Self { signer, previous: seed, pending: Vec::new(), trailers: None }
    }

    /// Whether it holds nothing back.
    pub fn is_at_a_border(&self) -> bool {
        self.pending.is_empty()
    }

    /// Returns all that is now complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Unsignable> {
        let (mut text, mut done) = (std::mem::take(&mut self.pending), 0);
        text.extend(bytes);
        while let Some(length) = self.sign_next(&mut text[done..])? {
            done += length;
        }
        self.pending = if done == 0 { std::mem::take(&mut text) } else { text.split_off(done) };
        Ok(text)
    }

    /// Signs in place the chunk or the trailer with which `text` begins, if it is all there, and returns its length.
    fn sign_next(&mut self, text: &mut [u8]) -> Result<Option<usize>, Unsignable> {
        let Some(line_end) = text.iter().take(MAX_LINE).position(|byte| *byte == b'\n') else {
            return if text.len() < MAX_LINE { Ok(None) } else { Err(Unsignable::Chunks) };
        };
        let line = str::from_utf8(&text[..line_end]).map_err(|_| Unsignable::Chunks)?.trim_end();
        let (signed_end, mut length) = (line.len(), line_end + 1);
        let old = match &mut self.trailers {
            Some(trailers) => {
                let Some(old) = line.strip_prefix(TRAILER_SIGNATURE) else {
                    trailers.extend((!line.is_empty()).then(|| format!("{line}\n")));
                    return if trailers.len() < MAX_LINE { Ok(Some(length)) } else { Err(Unsignable::Chunks) };
                };
                self.previous = self.signer.sign("-TRAILER", &[&self.previous, &sha256(trailers.as_bytes())]);
                old
            }
            None => {
                let (size, old) = line.split_once(";chunk-signature=").ok_or(Unsignable::Chunks)?;
                let size =
                    usize::from_str_radix(size, 16).ok().filter(|size| *size <= MAX_CHUNK).ok_or(Unsignable::Chunks)?;
                let whole = length + if size == 0 { 0 } else { size + b"\r\n".len() };
                let Some(rest) = text.get(length..whole) else { return Ok(None) };
                self.previous = self.signer.sign("-PAYLOAD", &[&self.previous, &sha256(b""), &sha256(&rest[..size])]);
                (length, self.trailers) = (whole, (size == 0).then(String::new));
                old
            }
        };
        if old.len() != SIGNATURE_LENGTH {
            return Err(Unsignable::Chunks);
        }
        text[signed_end - SIGNATURE_LENGTH..signed_end].copy_from_slice(self.previous.as_bytes());
        Ok(Some(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples of the S3 API Reference, "Signature calculations for trailing headers" and the page before it.
    #[test]
    fn the_examples_of_s3_come_out_however_they_are_split() {
        let body = |signatures: [&str; 4]| {
            let [first, second, last, trailer] = signatures;
            let trailer = match trailer {
                "" => String::new(),
                _ => format!("x-amz-checksum-crc32c:sOO8/Q==\r\n{TRAILER_SIGNATURE}{trailer}\r\n"),
            };
            let (long, short) = ("a".repeat(65536), "a".repeat(1024));
            format!(
                "10000;chunk-signature={first}\r\n{long}\r\n400;chunk-signature={second}\r\n{short}\r\n0;chunk-signature={last}\r\n{trailer}\r\n"
            )
        };
        let signer = Signer::new(
            "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
            "20130524T000000Z",
            "20130524/us-east-1/s3/aws4_request",
        );
        let plain = [
            "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
            "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
            "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
            "",
        ];
        let trailing = [
            "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
            "d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435",
        ];
        for (seed, expected) in [
            ("4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9", plain),
            ("106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e", trailing),
        ] {
            let wrong = "0".repeat(SIGNATURE_LENGTH);
            let sent = body(expected.map(|signature| &wrong[..signature.len()]));
            for size in [1, 1000, sent.len()] {
                let mut chunks = ChunkSigner::new(signer.clone(), seed.into());
                let signed = Vec::from_iter(sent.as_bytes().chunks(size).flat_map(|piece| chunks.push(piece).unwrap()));
                assert!(signed == body(expected).as_bytes() && chunks.is_at_a_border(), "{seed} in pieces of {size}");
            }
        }
        for bad in ["5\r\nhello\r\n", "1000001;chunk-signature=0\r\n", "0;chunk-signature=0\r\n"] {
            assert_eq!(ChunkSigner::new(signer.clone(), String::new()).push(bad.as_bytes()), Err(Unsignable::Chunks));
        }
    }
}
