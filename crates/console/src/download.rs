//! Sends a file to a browser.

use std::fs::File;
use std::io::{self, Read};

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

/// An answer that a browser saves under `name`.
pub fn download(file: File, kind: &str, name: &str) -> io::Result<Response> {
    let headers = [
        (CONTENT_TYPE, kind.to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (CONTENT_LENGTH, file.metadata()?.len().to_string()),
    ];
    let blocks = std::iter::from_fn(move || {
        let mut block = Vec::new();
        let read: io::Result<usize> = (&file).take(64 << 10).read_to_end(&mut block);
        read.map(|length| (length > 0).then_some(block)).transpose()
    });
    Ok((headers, Body::from_stream(futures_util::stream::iter(blocks))).into_response())
}
