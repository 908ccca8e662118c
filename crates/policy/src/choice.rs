//! Settings whose value is one of a few words.

use crate::UserError;

pub(crate) trait Choice: Copy + 'static {
    const WORDS: &[&str];
    const VALUES: &[Self];

    /// `kind` is what the error calls `text`.
    fn parse(kind: &str, text: &str) -> Result<Self, UserError> {
        let place = Self::WORDS.iter().position(|word| word.eq_ignore_ascii_case(text.trim()));
        place.map(|place| Self::VALUES[place]).ok_or_else(|| UserError::unknown(kind, text, Self::WORDS))
    }
}

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        pub enum $name { $(#[serde(rename = $word)] $variant),* }

        impl $crate::choice::Choice for $name {
            const WORDS: &[&str] = &[$($word),*];
            const VALUES: &[Self] = &[$(Self::$variant),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(<Self as $crate::choice::Choice>::WORDS[*self as usize])
            }
        }
    };
}

pub(crate) use choice;
