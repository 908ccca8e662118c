//! A query at the stub resolver.

#![no_main]

use fuzz::doors::DOOR;
use hickory_proto::op::Message;
use hickory_proto::rr::RData;
use policy::Host;
use proxy::fuzzing::{host_at, lookup};

libfuzzer_sys::fuzz_target!(|query: &[u8]| {
    let Some(answer) = lookup(&DOOR, query) else { return };
    assert!(answer.len() <= 512, "the answer does not fit a plain datagram");
    assert_eq!(answer[..2], query[..2], "the answer has another id");
    assert_eq!(lookup(&DOOR, &answer), None, "an answer is answered");
    let answer = Message::from_vec(&answer).unwrap();
    for record in &answer.answers {
        if let RData::A(address) = &record.data
            && !address.is_loopback()
        {
            let asked = Host::parse(&answer.queries[0].name.to_ascii());
            assert_eq!(Ok(host_at(&DOOR, address.0)), asked, "the address leads to another name");
        }
    }
});
