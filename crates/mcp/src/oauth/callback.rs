//! The port on loopback to which the browser comes back.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use policy::UserError;
use url::Url;

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Callback {
    listener: TcpListener,
    pub url: String,
}

type Parameters = HashMap<String, String>;

impl Callback {
    /// A port is given for a client that was registered by hand, and those are registered with `localhost`.
    pub(super) fn listen(port: Option<u16>) -> Result<Self, UserError> {
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0)))?;
            let host = if port.is_some() { "localhost" } else { "127.0.0.1" };
            io::Result::Ok(Self { url: format!("http://{host}:{}/callback", listener.local_addr()?.port()), listener })
        };
        listen().map_err(|error| {
            UserError::new(format!("cannot listen for the browser: {error}"), "give another `--callback-port`")
        })
    }

    /// Any page can send a browser here, so a request without this `state` is passed over.
    pub(super) fn wait(self, state: &str) -> Result<Parameters, UserError> {
        let ((sender, receiver), state) = (mpsc::channel(), state.to_owned());
        std::thread::spawn(move || {
            let found = self.listener.incoming().flatten().find_map(|stream| answer(&stream, &state));
            found.map(|parameters| sender.send(parameters).ok())
        });
        receiver
            .recv_timeout(SIGN_IN_TIMEOUT)
            .map_err(|_| UserError::new("nobody signed in within ten minutes", "try again"))
    }
}

fn answer(mut stream: &TcpStream, state: &str) -> Option<Parameters> {
    // A browser opens connections that it may never use.
    stream.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    let lines = BufReader::new(stream.take(64 << 10)).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let url = Url::parse(&format!("http://localhost{}", head.first()?.split(' ').nth(1)?)).ok()?;
    let parameters = Parameters::from_iter(url.query_pairs().into_owned());
    let is_ours = parameters.get("state").is_some_and(|given| secrets::is_same_secret(given, state));
    let (status, text) = match is_ours {
        true => ("200 OK", "doorward has the answer. Your terminal says whether you are signed in."),
        false => ("400 Bad Request", "This is not the sign-in that doorward waits for."),
    };
    // The terminal says the same.
    let _ = write!(
        stream,
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{text}",
        text.len()
    );
    is_ours.then_some(parameters)
}
