//! The run's stub resolver. It makes up every name's address, so such a lookup never leaves. Only the SRV and TXT
//! records of an allowed name come from the machine's resolver.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use enforce::LookupKind;
use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use policy::{Host, Name};
use sandbox::lock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixListener, UnixStream};
use tokio::sync::Semaphore;

use crate::acceptor::Acceptor;
use crate::door::Door;
use crate::hello::is_web_port;
use crate::search_domains::SearchDomains;

const TTL_SECONDS: u32 = 60;
const MAX_CLIENTS: usize = 256;
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn serve_datagrams(door: Arc<Door>, socket: UdpSocket) {
    let (socket, permits, mut query) = (Arc::new(socket), Arc::new(Semaphore::new(MAX_CLIENTS)), [0; 1500]);
    loop {
        // The client asks again if its query or the answer is lost.
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some(answer) = Answer::to(&door, &query[..length], None)
            && let Ok(permit) = permits.clone().try_acquire_owned()
        {
            let (door, socket, is_whole) = (door.clone(), socket.clone(), answer.lookup.is_none());
            let send = async move {
                if let Some(answer) = answer.complete(&door).await.datagram() {
                    let _ = socket.send_to(&answer, client).await;
                }
                drop(permit);
            };
            if is_whole { send.await } else { drop(tokio::spawn(send)) }
        }
    }
}

pub(crate) async fn serve_streams(door: Arc<Door>, mut acceptor: Acceptor) {
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (door, (mut stream, _)) = (door.clone(), acceptor.accept(|_| ()).await);
        tokio::spawn(async move {
            while let Ok(Ok(())) = tokio::time::timeout(STREAM_TIMEOUT, answer_on(&door, &mut stream)).await {}
            drop(permit);
        });
    }
}

async fn answer_on(door: &Door, stream: &mut TcpStream) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let answer = Answer::to(door, &query, None).ok_or(io::ErrorKind::InvalidData)?.complete(door).await;
    let answer = answer.message.to_vec().map_err(io::Error::other)?;
    stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await
}

/// Serves the sockets of sequenced packets that stand in for datagram sockets on the seccomp rung.
pub(crate) async fn serve_packets(door: Arc<Door>, listener: UnixListener) {
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        match listener.accept().await {
            // The supervisor connects the run's sockets, so any other process is a stranger.
            Ok((client, _)) if client.peer_cred().is_ok_and(|it| it.pid() == Some(std::process::id() as i32)) => {
                let door = door.clone();
                tokio::spawn(async move { (answer_packets(&door, client).await, permit) });
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn answer_packets(door: &Door, mut client: UnixStream) -> io::Result<()> {
    let (search_domains, mut query) = (SearchDomains::of_machine(), [0; 1500]);
    loop {
        client.readable().await?;
        // `read` would take a short packet for all that there is, and wait with the next one unread.
        let length = match client.try_read(&mut query) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            read => read?,
        };
        let answer = Answer::to(door, &query[..length], Some(&search_domains)).ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&answer.complete(door).await.datagram().ok_or(io::ErrorKind::InvalidData)?).await?;
    }
}

pub(crate) struct Answer {
    message: Message,
    /// What the machine's resolver has yet to add.
    lookup: Option<(Name, LookupKind)>,
    /// The longest datagram that the client takes.
    max_datagram: usize,
}

impl Answer {
    /// `search_domains` are given for a client that may append them.
    pub(crate) fn to(door: &Door, query: &[u8], search_domains: Option<&SearchDomains>) -> Option<Self> {
        let query = Message::from_vec(query).ok().filter(|query| query.metadata.message_type == MessageType::Query)?;
        let mut message = Message::response(query.metadata.id, query.metadata.op_code);
        message.metadata.recursion_desired = query.metadata.recursion_desired;
        message.metadata.recursion_available = true;
        let (max_datagram, mut lookup) = (query.max_payload().into(), None);
        let (OpCode::Query, [question]) = (query.metadata.op_code, &query.queries[..]) else {
            message.metadata.response_code = ResponseCode::NotImp;
            return Some(Self { message, lookup, max_datagram });
        };
        let has_rule = |name: &Name| door.enforcer.has_a_rule_on_some_port(&Host::Name(enforce::owner_of(name)));
        // Escapes in the text stand for odd bytes, and make the name invalid.
        let name = Name::parse(&question.name.to_ascii()).ok();
        let name = name.filter(|name| !search_domains.is_some_and(|domains| domains.were_appended(name, has_rule)));
        let mut add = |data| _ = message.add_answer(Record::from_rdata(question.name.clone(), TTL_SECONDS, data));
        match (name, question.query_type) {
            (None, _) | (_, RecordType::PTR) => message.metadata.response_code = ResponseCode::NXDomain,
            (Some(name), RecordType::A) if name.is_localhost() => add(RData::A(Ipv4Addr::LOCALHOST.into())),
            (Some(name), RecordType::AAAA) if name.is_localhost() => add(RData::AAAA(Ipv6Addr::LOCALHOST.into())),
            (Some(name), RecordType::A) => add(RData::A(lock(&door.addresses).address_of(name).into())),
            (Some(name), RecordType::SRV) => lookup = Some((name, LookupKind::Srv)),
            (Some(name), RecordType::TXT) => lookup = Some((name, LookupKind::Txt)),
            _ => {}
        }
        message.add_query(question.clone());
        Some(Self { message, lookup, max_datagram })
    }

    async fn complete(mut self, door: &Door) -> Self {
        let Some(((name, kind), question)) = self.lookup.take().zip(self.message.queries.first().cloned()) else {
            return self;
        };
        let records = match door.enforcer.look_up(&name, kind).await {
            Some(Ok(found)) => Message::from_vec(&found).map(|found| found.answers).unwrap_or_default(),
            Some(Err(_)) => {
                self.message.metadata.response_code = ResponseCode::ServFail;
                Vec::new()
            }
            None => Vec::new(),
        };
        // apt follows such a record, and would be refused there. Without it, it keeps to the name that is allowed.
        let leads_astray = |data: &RData| {
            let RData::SRV(server) = data else { return false };
            let is_allowed = |name| door.enforcer.has_a_rule_for(&Host::Name(name), server.port);
            is_web_port(server.port)
                && is_allowed(enforce::owner_of(&name))
                && !Name::parse(&server.target.to_ascii()).is_ok_and(is_allowed)
        };
        // Aliases and addresses stay out: the run must come to the door by name.
        let wanted =
            records.into_iter().filter(|it| it.record_type() == question.query_type && !leads_astray(&it.data));
        self.message.add_answers(wanted.map(|it| Record::from_rdata(question.name.clone(), it.ttl, it.data)));
        self
    }

    /// One that is too long tells the client to ask again over TCP.
    pub(crate) fn datagram(mut self) -> Option<Vec<u8>> {
        self.message.to_vec().ok().filter(|whole| whole.len() <= self.max_datagram).or_else(|| {
            self.message.answers.clear();
            self.message.metadata.truncation = true;
            self.message.to_vec().ok()
        })
    }
}
