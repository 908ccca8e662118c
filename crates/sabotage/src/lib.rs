//! Takes one invariant's protection away, so that a test can see its trial fail. A release build has
//! neither the variable nor the code that it turns on.

#![forbid(unsafe_code)]

/// The variable and its value, such as `I3`, for passing on to another process.
#[cfg(debug_assertions)]
pub fn setting() -> Option<(&'static str, &'static str)> {
    const VARIABLE: &str = "DOORWARD_SABOTAGE";
    static VALUE: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    Some((VARIABLE, VALUE.get_or_init(|| std::env::var(VARIABLE).ok()).as_deref()?))
}

#[cfg(not(debug_assertions))]
#[inline]
pub fn setting() -> Option<(&'static str, &'static str)> {
    None
}

#[inline]
pub fn breaks(invariant: &str) -> bool {
    setting().is_some_and(|(_, broken)| broken == invariant)
}
