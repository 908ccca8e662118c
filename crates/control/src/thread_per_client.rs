//! A thread for each client of a small socket, up to a limit.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub struct ThreadPerClient<F> {
    /// Each client's thread holds one more.
    answer: Arc<F>,
    most: usize,
}

impl<F: Send + Sync + 'static> ThreadPerClient<F> {
    pub fn new(most: usize, answer: F) -> Self {
        Self { answer: answer.into(), most }
    }

    /// Hangs up on a client beyond the limit. Returns how long to pause before the next `accept`, if this one failed.
    pub fn take<C: Send + 'static>(&self, accepted: io::Result<C>) -> Option<Duration>
    where
        F: Fn(C),
    {
        let Ok(client) = accepted else { return Some(Duration::from_millis(20)) };
        if self.has_room() {
            let answer = self.answer.clone();
            drop(std::thread::Builder::new().spawn(move || answer(client)));
        }
        None
    }

    fn has_room(&self) -> bool {
        Arc::strong_count(&self.answer) <= self.most
    }

    /// Turns nobody away, since the next client may bring a kill. Once half the room is taken, the oldest
    /// client is no longer waited for. What it has sent already is still answered.
    pub fn take_all<C: AsFd + Send + Sync + 'static>(&self, incoming: impl Iterator<Item = io::Result<C>>)
    where
        F: Fn(Arc<C>),
    {
        let mut clients = VecDeque::<Weak<C>>::new();
        for accepted in incoming.map(|accepted| accepted.map(Arc::new)) {
            clients.retain(|client| client.strong_count() > 0);
            clients.extend(accepted.iter().map(Arc::downgrade));
            if clients.len() > self.most / 2
                && let Some(oldest) = clients.pop_front().and_then(|oldest| oldest.upgrade())
            {
                let _ = rustix::net::shutdown(&oldest, rustix::net::Shutdown::Read);
            }
            while !self.has_room() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.take(accepted).into_iter().for_each(std::thread::sleep);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_client_beyond_the_limit_is_hung_up_on() {
        let threads = ThreadPerClient::new(2, |mut client: UnixStream| {
            client.write_all(b"!").unwrap();
            client.read_to_end(&mut Vec::new()).unwrap();
        });
        let visit = || {
            let (mut ours, theirs) = UnixStream::pair().unwrap();
            assert_eq!(threads.take(Ok(theirs)), None);
            (ours.read(&mut [0]).unwrap(), ours)
        };
        let visits = [visit(), visit(), visit()];
        assert_eq!(visits.map(|(heard, _)| heard), [1, 1, 0]);
    }
}
