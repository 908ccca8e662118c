//! What the tables of a policy share: their normal form, and how one layer is laid over another.

use std::collections::{BTreeMap, BTreeSet};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A table whose keys are all optional, and stay out of the normal form unless given. A field's doc comment is the
/// key's description in the JSON Schema and in the manual.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
        pub struct $name {
            $($(#[$attribute])* #[serde(skip_serializing_if = "crate::section::is_default")] pub $field: $type,)*
        }

        impl $crate::section::Join for $name {
            fn join(&mut self, later: &Self) {
                $($crate::section::Join::join(&mut self.$field, &later.$field);)*
            }
        }
    };
}

pub(crate) use section;

/// Lists are joined, and for a single value the later layer wins.
pub(crate) trait Join {
    fn join(&mut self, later: &Self);
}

impl<T: Clone> Join for Option<T> {
    fn join(&mut self, later: &Self) {
        if later.is_some() {
            self.clone_from(later);
        }
    }
}

impl<T: Clone + Ord> Join for BTreeSet<T> {
    fn join(&mut self, later: &Self) {
        self.append(&mut later.clone());
    }
}

impl<T: Clone> Join for BTreeMap<String, T> {
    fn join(&mut self, later: &Self) {
        self.append(&mut later.clone());
    }
}
