//! Bytes as a call to a model, as its answer, and as its URL.

#![no_main]

use policy::{Api, ModelTarget};
use protocols::{Answer, Call, Format, Framing, Json, Route, RouteKind};
use serde_json::Value;

/// What is judged must be what a server reads, which takes the last of two equal keys.
fn assert_same(ours: &Json<'_>, theirs: &Value) {
    match theirs {
        Value::String(text) => assert_eq!(ours.text().as_deref(), Some(&**text)),
        Value::Object(fields) => {
            assert!(ours.children().all(|(key, _)| fields.contains_key(key)));
            for (name, value) in fields {
                assert_same(ours.children().filter(|(key, _)| key == name).last().unwrap().1, value);
            }
        }
        Value::Array(items) => {
            let items = Vec::from_iter(items.iter().filter(|item| !item.is_number()));
            assert_eq!(ours.children().count(), items.len());
            ours.children().zip(items).for_each(|((_, ours), theirs)| assert_same(ours, theirs));
        }
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let route = Route { kind: RouteKind::Call, format: Format::Responses, models: Vec::new() };
    if let Ok(theirs) = serde_json::from_slice::<Value>(bytes) {
        assert_same(&Json::parse(bytes).unwrap(), &theirs);
    }
    if let Ok(json) = Json::parse(bytes) {
        protocols::parts_sent(&json);
        if let Ok(call) = Call::read(&route, &json) {
            assert!(call.estimate.total() <= call.worst_case.total());
        }
    }

    let call = Call::read(&route, &Json::parse(b"{}").unwrap()).unwrap();
    let [whole, cut] = [vec![bytes], fuzz::pieces(bytes)].map(|pieces| {
        let (mut answer, mut framing) = (Answer::default(), Framing::default());
        pieces.iter().for_each(|piece| answer.read(&mut framing, piece));
        answer.read_end(framing);
        answer.outcome(&call)
    });
    assert_eq!(whole, cut, "an answer depends on how it is cut");
    assert!(whole.tokens.total() > 0, "a call is free");

    let text = String::from_utf8_lossy(bytes);
    let (path, query) = text.split_once('?').unwrap_or((&text, ""));
    let (is_within, is_trusted, is_providers, is_subscription) = (true, true, true, false);
    let target = ModelTarget {
        api: Api::OpenAi,
        paths: vec![path.into()],
        is_within,
        is_trusted,
        is_providers,
        is_subscription,
    };
    let _ = [false, true].map(|is_upgrade| Route::of(&target, query, true, is_upgrade));
});
