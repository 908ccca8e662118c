//! The run's stub resolver. It answers every name itself, so no lookup leaves.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use policy::Name;
use sandbox::lock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::acceptor::Acceptor;
use crate::door::Door;

const TTL_SECONDS: u32 = 60;
const MAX_STREAMS: usize = 256;
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn serve_datagrams(door: Arc<Door>, socket: UdpSocket) {
    let mut query = [0; 1500];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some(answer) = answer(&door, &query[..length])
        {
            // The client asks again if this is lost.
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

pub(crate) async fn serve_streams(door: Arc<Door>, mut acceptor: Acceptor) {
    let permits = Arc::new(Semaphore::new(MAX_STREAMS));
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
    let answer = answer(door, &query).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await
}

pub(crate) fn answer(door: &Door, query: &[u8]) -> Option<Vec<u8>> {
    let query = Message::from_vec(query).ok().filter(|query| query.metadata.message_type == MessageType::Query)?;
    let mut answer = Message::response(query.metadata.id, query.metadata.op_code);
    answer.metadata.recursion_desired = query.metadata.recursion_desired;
    answer.metadata.recursion_available = true;
    let (OpCode::Query, [question]) = (query.metadata.op_code, &query.queries[..]) else {
        answer.metadata.response_code = ResponseCode::NotImp;
        return answer.to_vec().ok();
    };
    // Escapes in the text stand for odd bytes, and make the name invalid.
    match (Name::parse(&question.name.to_ascii()), question.query_type) {
        (Err(_), _) | (_, RecordType::PTR) => answer.metadata.response_code = ResponseCode::NXDomain,
        (Ok(name), kind) => {
            let data = match kind {
                RecordType::A if name.is_localhost() => Some(RData::A(Ipv4Addr::LOCALHOST.into())),
                RecordType::AAAA if name.is_localhost() => Some(RData::AAAA(Ipv6Addr::LOCALHOST.into())),
                RecordType::A => Some(RData::A(lock(&door.addresses).address_of(name).into())),
                _ => None,
            };
            answer.add_answers(data.map(|data| Record::from_rdata(question.name.clone(), TTL_SECONDS, data)));
        }
    }
    answer.add_query(question.clone());
    answer.to_vec().ok()
}
