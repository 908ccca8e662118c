//! Values that are one of a few words.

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

/// An enum whose every variant is written as one word, and may say what it means.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $visible:vis $name:ident { $($(#[$note:meta])* $variant:ident $word:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        $(#[$doc])*
        $visible enum $name { $($(#[$note])* #[serde(rename = $word)] $variant),* }

        impl $name {
            $visible fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
    (pub $name:ident { $($variant:ident $word:literal $meaning:literal,)* }) => {
        words!(pub $name { $($variant $word),* });

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning),* }
            }
        }
    };
}

/// Words that a policy chooses from.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident $word:literal),* }) => {
        $crate::choice::words!($(#[$doc])* #[derive(schemars::JsonSchema)] pub $name { $($(#[$note])* $variant $word),* });

        impl $crate::choice::Choice for $name {
            const WORDS: &[&str] = &[$($word),*];
            const VALUES: &[Self] = &[$(Self::$variant),*];
        }
    };
}

pub(crate) use {choice, words};

// Each is ordered from lenient to strict.
choice!(Verdict { Allow "allow", Ask "ask", Deny "deny" });
choice!(Mode { DryRun "dry-run", Enforce "enforce" });
choice!(Inspect { Needed "needed", All "all" });
choice!(OnFound { Report "report", Redact "redact", Deny "deny" });
choice!(
    /// Who writes what a bundle's hosts return.
    Origin { Trusted "trusted", Untrusted "untrusted" }
);
