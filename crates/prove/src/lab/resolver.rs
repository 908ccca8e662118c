//! The lab's DNS server.

use std::net::{IpAddr, UdpSocket};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

/// `lookup` gives `None` for a name that does not exist.
pub(super) fn start(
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
