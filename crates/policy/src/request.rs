//! What a policy is asked about: a connection, or one HTTP request on it.

use std::net::IpAddr;

use crate::rule::{GRAPHQL_QUERY, is_write};
use crate::{Host, path};

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub host: &'a Host,
    pub port: u16,
    /// What the name resolved to, once that is known.
    pub resolved: Option<IpAddr>,
    /// `None` asks about the connection.
    pub request: Option<&'a Request<'a>>,
}

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    /// It travels in TLS.
    pub(crate) secure: bool,
    /// Its body is known to hold only GraphQL queries.
    pub graphql_query: bool,
    /// `None` if the path reads in too many ways to judge.
    pub(crate) readings: Option<Vec<Vec<u8>>>,
}

impl<'a> Request<'a> {
    /// `path` is without the query.
    pub fn new(method: &'a str, path: &str, secure: bool) -> Self {
        let graphql_query = method == GRAPHQL_QUERY;
        let method = if graphql_query { "POST" } else { method };
        Self { method, secure, graphql_query, readings: path::readings(path.as_bytes()) }
    }

    /// Whether any reading of its path has this segment.
    pub fn has_segment(&self, segment: &str) -> bool {
        let mut segments = self.readings.iter().flatten().flat_map(|path| path.split(|&byte| byte == b'/'));
        segments.any(|own| own == segment.as_bytes())
    }

    /// The segment at this place, from 0, in each reading of its path.
    pub fn segments_at(&self, place: usize) -> impl Iterator<Item = &[u8]> {
        self.readings.iter().flatten().filter_map(move |path| path.split(|&byte| byte == b'/').nth(place + 1))
    }

    /// Whether it can change something at its host.
    pub fn is_write(&self) -> bool {
        is_write(self.method) && !self.graphql_query
    }
}
