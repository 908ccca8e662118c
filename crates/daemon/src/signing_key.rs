//! The one key with which all nodes sign their records.

use config::Places;
use policy::UserError;
use record::Key;
use serde_json::json;

use crate::log;
use crate::tables::Store;

/// The stored key, unless the variable gives another. At the first start, this user's is stored.
pub(crate) fn settle(store: &Store, places: &Places) -> Result<Key, UserError> {
    let unusable = |error: &dyn std::fmt::Display| {
        UserError::new(
            format!("the daemon's signing key cannot be used: {error}"),
            "check its database and its state folder",
        )
    };
    let keep = |choose: &dyn Fn(Option<String>) -> Option<String>| {
        let text = store.settle("signing key", |stored: Option<Option<String>>| choose(stored.flatten()));
        Ok::<_, UserError>(text.map_err(|error| unusable(&error))?.as_deref().and_then(Key::parse))
    };
    let (stored, is_given) = (keep(&|stored| stored)?, Key::is_given_by_variable());
    // So that `verify` and `evidence` on this machine know it as their own.
    if let Some(stored) = stored.as_ref().filter(|_| !is_given) {
        Key::keep(&places.state, stored.secret_text()).map_err(|error| unusable(&error))?;
    }
    let own = Key::find_or_make(&places.state)?;
    let key = keep(&|stored| stored.filter(|_| !is_given).or_else(|| Some(own.secret_text().into())))?;
    let key = key.ok_or_else(|| unusable(&"what is stored is no key"))?;
    if let Some(was) = stored.map(|stored| stored.public()).filter(|was| *was != key.public()) {
        log::warn("key.replaced", json!({ "was": was, "key": key.public(), "hint": "restart every other node" }));
    } else if own.public() != key.public() {
        log::warn(
            "key.differs",
            json!({ "own": own.public(), "key": key.public(), "hint": "the daemon signs with the stored key" }),
        );
    }
    Ok(key)
}
