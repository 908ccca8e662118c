//! The protocols of the proxy doors, and how each answers a request for a tunnel.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::door::Door;
use crate::socks5;
use crate::stop::Stop;

/// How long a refused client may go on sending, so that it gets to read its answer.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Socks5,
    Http,
}

impl Protocol {
    pub(crate) fn success_reply(self) -> &'static [u8] {
        match self {
            Self::Socks5 => &socks5::SUCCESS,
            Self::Http => b"HTTP/1.1 200 Connection established\r\n\r\n",
        }
    }

    pub(crate) fn refuse(self, door: &Arc<Door>, client: TcpStream, stop: &Stop) {
        let answer = match self {
            Self::Socks5 => socks5::refusal(stop),
            Self::Http => stop.to_http1(&door.enforcer.log.run),
        };
        tokio::spawn(answer_and_close(door.clone(), client, answer));
    }
}

/// A close with bytes unread is a reset, which can overtake the answer.
pub(crate) async fn answer_and_close(door: Arc<Door>, mut client: TcpStream, answer: Vec<u8>) {
    let answered = async {
        client.write_all(&answer).await?;
        client.shutdown().await?;
        match door.explanations.try_acquire() {
            Ok(_permit) => crate::relay::discard(&client).await,
            Err(_) => Ok(()),
        }
    };
    let _ = timeout(LINGER, answered).await;
}
