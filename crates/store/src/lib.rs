//! SQLite and PostgreSQL behind the same few calls, the index in which records are searched, and budgets.

#![forbid(unsafe_code)]

pub mod budgets;
mod database;
pub mod index;

pub use database::{Cell, Database, DatabaseError, Server, UrlError, WhenLocked};
