//! What holds for every policy, wherever it came from.

use policy::{Context, Document, Layer, Policy, UserError};

pub fn compile(document: Document) -> Option<Policy> {
    let layers = vec![Layer { name: "fuzz".into(), document }];
    Policy::compile(layers, &Context::default(), |name| Err(UserError::unknown("bundle", name, &[]))).ok()
}

pub fn reads_back(document: &Document, text: &str) {
    match policy::load("written", text.as_bytes()) {
        Ok(loaded) => assert_eq!(loaded.document.digest(), document.digest(), "it changed by being written:\n{text}"),
        Err(problems) => panic!("what was written does not load:\n{problems}"),
    }
}
