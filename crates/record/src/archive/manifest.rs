//! An archive's manifest: an in-toto statement in a DSSE envelope.

use std::fs::File;
use std::io::{self, Seek, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::{Key, PublicKey};

pub(super) const MANIFEST: &str = "manifest.dsse.json";
pub(super) const RECORD: &str = "record.jsonl";
/// The folder of the further chains of a daemon's client.
pub(super) const CHAINS: &str = "chains/";

/// The name of a chain's transcript, in the archive whose record is the chain `main`.
pub(super) fn transcript_member(chain: &str, main: &str) -> String {
    if chain == main { crate::transcript::FILE.into() } else { format!("transcripts/{chain}.jsonl") }
}

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT: &str = "https://in-toto.io/Statement/v1";
const PREDICATE: &str = "urn:doorward:evidence:1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload_type: String,
    payload: String,
    signatures: [Signature; 1],
}

#[derive(Serialize, Deserialize)]
struct Signature {
    keyid: PublicKey,
    sig: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    pub subject: Vec<Subject>,
    predicate_type: String,
    pub predicate: Predicate,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Subject {
    pub name: String,
    pub digest: Digest,
    pub annotations: Annotations,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub sha256: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Annotations {
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Predicate {
    pub run: String,
    pub time: String,
    pub doorward: String,
    pub lines: u64,
    pub head: String,
    pub sealed: bool,
    pub required: Vec<String>,
    pub missing: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ManifestError {
    #[error("is not a DSSE envelope with one signature")]
    NoEnvelope,
    #[error("was changed: it is not written as doorward writes it")]
    NotCanonical,
    #[error("was changed: its signature does not hold")]
    BadSignature,
    #[error("is not a statement about evidence of format 1")]
    UnknownStatement,
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

impl Statement {
    pub(super) fn new(subject: Vec<Subject>, predicate: Predicate) -> Self {
        Self { kind: STATEMENT.into(), subject, predicate_type: PREDICATE.into(), predicate }
    }

    pub(super) fn sign(&self, key: &Key) -> io::Result<Vec<u8>> {
        let payload = serde_json::to_vec(self)?;
        let signature =
            Signature { keyid: key.public(), sig: BASE64_STANDARD.encode(key.sign(&signed_bytes(&payload))) };
        let (payload_type, payload) = (PAYLOAD_TYPE.into(), BASE64_STANDARD.encode(payload));
        Ok(serde_json::to_vec(&Envelope { payload_type, payload, signatures: [signature] })?)
    }

    /// The statement in an envelope, and the key whose signature of it holds.
    pub(super) fn open(bytes: &[u8]) -> Result<(Self, PublicKey), ManifestError> {
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(|_| ManifestError::NoEnvelope)?;
        // No signature covers the envelope's own bytes, so they have only one spelling.
        if envelope.payload_type != PAYLOAD_TYPE || serde_json::to_vec(&envelope).ok().as_deref() != Some(bytes) {
            return Err(ManifestError::NotCanonical);
        }
        let [Signature { keyid, sig }] = envelope.signatures;
        let decoded = BASE64_STANDARD.decode(envelope.payload).ok().zip(BASE64_STANDARD.decode(sig).ok());
        let (payload, _) = decoded
            .filter(|(payload, signature)| keyid.has_signed(&signed_bytes(payload), signature))
            .ok_or(ManifestError::BadSignature)?;
        let statement = serde_json::from_slice::<Self>(&payload).ok();
        let known = statement.filter(|statement| statement.kind == STATEMENT && statement.predicate_type == PREDICATE);
        Ok((known.ok_or(ManifestError::UnknownStatement)?, keyid))
    }
}

/// Passes bytes on, and sums them up as the manifest does.
pub(super) struct Measured<W> {
    inner: W,
    hash: Context,
    size: u64,
}

impl<W: Write> Measured<W> {
    pub(super) fn new(inner: W) -> Self {
        Self { inner, hash: Context::new(&SHA256), size: 0 }
    }

    pub(super) fn subject(self, name: &str) -> Subject {
        let digest = Digest { sha256: hex::encode(self.hash.finish()) };
        Subject { name: name.into(), digest, annotations: Annotations { size: self.size } }
    }
}

impl<W: Write> Write for Measured<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.inner.write(bytes)?;
        self.hash.update(&bytes[..taken]);
        self.size += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// The hex SHA-256 and the size of a whole file.
pub fn measure(mut file: &File) -> io::Result<(String, u64)> {
    let mut measured = Measured::new(io::sink());
    file.rewind()?;
    io::copy(&mut file, &mut measured)?;
    let subject = measured.subject("");
    Ok((subject.digest.sha256, subject.annotations.size))
}
