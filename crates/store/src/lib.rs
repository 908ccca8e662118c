//! SQLite and PostgreSQL behind the same few calls, and the index in which records are searched.

#![forbid(unsafe_code)]

mod database;
pub mod index;

pub use database::{Cell, Database, DatabaseError, Server, UrlError, WhenLocked};
