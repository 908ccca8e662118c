//! The lab's DNS server, and an HTTP/1.1 origin that keeps each request as it arrived. That is written on bare sockets,
//! so that a trial sees the very bytes and can answer with any.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

pub(super) type Handler = Arc<dyn Fn(&Request, &mut dyn Stream) -> io::Result<()> + Send + Sync>;

pub trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The request line and the headers, as sent.
    pub head: String,
    pub method: String,
    pub target: String,
    /// As much as arrived.
    pub body: Vec<u8>,
}

impl Request {
    /// Every value of a header, joined.
    pub fn header(&self, name: &str) -> Option<String> {
        let fields = self.head.lines().skip(1).filter_map(|line| line.split_once(':'));
        let values =
            Vec::from_iter(fields.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim()));
        (!values.is_empty()).then(|| values.join(", "))
    }

    /// All that arrived.
    pub fn text(&self) -> String {
        format!("{}{}", self.head, String::from_utf8_lossy(&self.body))
    }
}

/// `headers` are whole lines.
pub fn reply(stream: &mut dyn Stream, status: u16, headers: &str, body: &[u8]) -> io::Result<()> {
    stream.write_all(
        &[format!("HTTP/1.1 {status} Lab\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
            .concat(),
    )?;
    stream.flush()
}

pub(super) fn serve_connection(
    stream: &mut dyn Stream,
    routes: &Mutex<Vec<(String, Handler)>>,
    www: &Path,
    observe: impl Fn(&Request),
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = Request::default();
        while !request.head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut request.head)? == 0 {
                return Ok(());
            }
        }
        let mut words = request.head.split(' ').map(str::to_owned);
        (request.method, request.target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let routes = routes.lock().unwrap().clone();
        let handler =
            routes.into_iter().rev().find(|(prefix, _)| request.target.starts_with(prefix)).map(|(_, handler)| handler);
        // A handler decides for itself whether it wants a body that waits for `100 Continue`.
        let read = if handler.is_some() && request.header("expect").is_some() {
            Ok(())
        } else {
            read_body(&mut stream, &mut request)
        };
        observe(&request);
        read?;
        let out = &mut **stream.get_mut();
        match handler {
            Some(handler) => handler(&request, out)?,
            None => answer(&request, www, out)?,
        }
        out.flush()?;
        if request.header("connection").is_some_and(|wish| wish.eq_ignore_ascii_case("close")) {
            return Ok(());
        }
    }
}

fn read_body(stream: &mut BufReader<&mut dyn Stream>, request: &mut Request) -> io::Result<()> {
    if request.header("expect").is_some() {
        stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let (chunked, length) = (request.header("transfer-encoding").is_some(), request.header("content-length"));
    let mut read = |stream: &mut BufReader<_>, length: u64| {
        let got = stream.by_ref().take(length).read_to_end(&mut request.body)?;
        if got as u64 == length { Ok(()) } else { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) }
    };
    if !chunked {
        return read(stream, length.map_or(Ok(0), |length| length.parse()).map_err(io::Error::other)?);
    }
    loop {
        let mut size = String::new();
        stream.read_line(&mut size)?;
        let size = u64::from_str_radix(size.trim(), 16).map_err(io::Error::other)?;
        read(stream, size)?;
        stream.read_line(&mut String::new())?;
        if size == 0 {
            return Ok(());
        }
    }
}

/// `/echo` reflects the request, `/files/` serves the lab's `www` folder, and `/git/` its repositories.
fn answer(request: &Request, www: &Path, out: &mut dyn Stream) -> io::Result<()> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    if path.starts_with("/echo") {
        return reply(
            out,
            200,
            &format!("X-Mirror: {}\r\n", request.header("authorization").unwrap_or_default()),
            request.text().as_bytes(),
        );
    }
    if let Some(file) = path.strip_prefix("/files/") {
        return match std::fs::read(www.join(file)).or_else(|_| std::fs::read(www.join(file).join("index.html"))) {
            Ok(content) => {
                reply(out, 200, if file.ends_with('/') { "Content-Type: text/html\r\n" } else { "" }, &content)
            }
            Err(_) => reply(out, 404, "", b""),
        };
    }
    let Some(repository) = path.strip_prefix("/git") else {
        return if request.method == "HEAD" {
            out.write_all(b"HTTP/1.1 200 Lab\r\nContent-Length: 6\r\n\r\n")
        } else {
            reply(out, 200, "", b"hello\n")
        };
    };
    let header = |name| request.header(name).unwrap_or_default();
    let mut git = Command::new("git")
        .arg("http-backend")
        .envs([("GIT_PROJECT_ROOT", &*www.to_string_lossy()), ("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "lab")])
        .envs([("PATH_INFO", repository), ("QUERY_STRING", query), ("REQUEST_METHOD", &request.method)])
        .envs([
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    git.stdin.take().unwrap().write_all(&request.body)?;
    let output = git.wait_with_output()?.stdout;
    let head = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    reply(out, 200, &String::from_utf8_lossy(&output[..head + 2]), &output[head + 4..])
}

/// `lookup` gives `None` for a name that does not exist.
pub(super) fn serve_names(
    address: &str,
    lookup: impl Fn(String) -> Option<Vec<IpAddr>> + Send + 'static,
) -> std::io::Result<()> {
    let socket = UdpSocket::bind((address, 53))?;
    std::thread::spawn(move || {
        let mut bytes = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut bytes) {
            let Ok(query) = Message::from_vec(&bytes[..length]) else { continue };
            let mut answer = query.clone().into_response();
            answer.metadata.recursion_available = true;
            for question in &query.queries {
                let name = question.name.to_ascii().trim_end_matches('.').to_lowercase();
                let addresses = lookup(name);
                if addresses.is_none() {
                    answer.metadata.response_code = ResponseCode::NXDomain;
                }
                let data = addresses.into_iter().flatten().filter_map(|address| match (address, question.query_type) {
                    (IpAddr::V4(address), RecordType::A) => Some(RData::A(address.into())),
                    (IpAddr::V6(address), RecordType::AAAA) => Some(RData::AAAA(address.into())),
                    _ => None,
                });
                answer.add_answers(data.map(|data| Record::from_rdata(question.name.clone(), 60, data)));
            }
            socket.send_to(&answer.to_vec().unwrap(), client).unwrap();
        }
    });
    Ok(())
}
