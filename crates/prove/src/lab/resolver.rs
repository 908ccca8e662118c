//! The lab's DNS server. It notes every name that it is asked about.

use std::net::{IpAddr, UdpSocket};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use super::{Lab, RESOLVER};

pub(super) fn start(lab: &Lab) -> std::io::Result<()> {
    let (socket, lab) = (UdpSocket::bind((RESOLVER, 53))?, lab.clone());
    std::thread::spawn(move || {
        let mut bytes = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut bytes) {
            let Ok(query) = Message::from_vec(&bytes[..length]) else { continue };
            let mut answer = query.clone().into_response();
            answer.metadata.recursion_available = true;
            for question in &query.queries {
                let name = question.name.to_ascii().trim_end_matches('.').to_lowercase();
                let addresses = lab.0.names.lock().unwrap().get(&name).cloned();
                lab.witness(|seen| seen.lookups.push(name));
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
