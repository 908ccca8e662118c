//! Each invariant is enforced by what the docs name, and its trial can fail.
