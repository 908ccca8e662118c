//! A `model` line, and the sum of many.

use std::fmt;

use policy::Dollars;
use serde::{Deserialize, Serialize};

use crate::transcript::TranscriptHead;

/// A call to a model, once it has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelCall {
    /// Its `request` line.
    pub of: u64,
    pub host: String,
    /// The form of its messages.
    pub api: String,
    /// As the answer names it, or else the request.
    pub model: String,
    /// The request's name for it, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<String>,
    /// All of them, the cached ones too.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Reasoning too.
    pub output_tokens: u64,
    /// Absent if the price is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// The provider gave no count, or not its last.
    pub estimated: bool,
    /// A subscription paid for it, so its cost is only what a key would have paid.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub subscription: bool,
    pub tool_calls: Vec<String>,
    /// The status with which the provider refused it. Then it cost nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_status: Option<u16>,
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<TranscriptHead>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub calls: u64,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    /// Of the calls whose price is known.
    pub cost_usd: f64,
    pub unpriced_calls: u64,
    pub estimated_calls: u64,
    pub subscription_calls: u64,
}

impl Spent {
    pub fn add(&mut self, call: &ModelCall) {
        self.join(&Self {
            calls: 1,
            input_tokens: call.input_tokens,
            cache_read_tokens: call.cache_read_tokens,
            cache_write_tokens: call.cache_write_tokens,
            output_tokens: call.output_tokens,
            cost_usd: call.cost_usd.unwrap_or_default(),
            unpriced_calls: call.cost_usd.is_none().into(),
            estimated_calls: call.estimated.into(),
            subscription_calls: call.subscription.into(),
        });
    }

    pub fn join(&mut self, more: &Self) {
        for (sum, more) in self.counts().into_iter().zip({ *more }.counts()) {
            *sum = sum.saturating_add(*more);
        }
        self.cost_usd = Dollars::from_number(self.cost_usd + more.cost_usd).as_number();
    }

    /// All its fields but the cost, in their order.
    pub fn counts(&mut self) -> [&mut u64; 8] {
        [
            &mut self.calls,
            &mut self.input_tokens,
            &mut self.cache_read_tokens,
            &mut self.cache_write_tokens,
            &mut self.output_tokens,
            &mut self.unpriced_calls,
            &mut self.estimated_calls,
            &mut self.subscription_calls,
        ]
    }

    pub fn is_nothing(&self) -> bool {
        self.calls == 0
    }

    /// For a table. A `+` says that some calls have no price.
    pub fn cost(&self) -> String {
        match self.unpriced_calls {
            0 => Dollars::from_number(self.cost_usd).rounded(),
            all if all == self.calls => "unknown".into(),
            _ => Dollars::from_number(self.cost_usd).rounded() + "+",
        }
    }

    /// What a person must know to read its cost rightly.
    pub fn caveats(&self) -> Vec<String> {
        let caveats = [
            (self.subscription_calls, "on a subscription, shown at the list price"),
            (self.estimated_calls, "estimated"),
            (self.unpriced_calls, "with no known price"),
        ];
        caveats
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{} {what}", calls(count)))
            .collect()
    }
}

fn calls(count: u64) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Spent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {} tokens in and {} out, cost {}",
            calls(self.calls),
            self.input_tokens,
            self.output_tokens,
            self.cost()
        )?;
        match &self.caveats()[..] {
            [] => Ok(()),
            caveats => write!(f, " ({})", caveats.join("; ")),
        }
    }
}
