//! A thread for each client of a small socket, up to a limit. Any more are hung up on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub struct Clerks<F> {
    /// Each client's thread holds one more.
    answer: Arc<F>,
    most: usize,
}

impl<F: Send + Sync + 'static> Clerks<F> {
    pub fn new(most: usize, answer: F) -> Self {
        Self { answer: answer.into(), most }
    }

    /// Returns how long to pause before the next `accept`, if this one failed.
    pub fn take<C: Send + 'static>(&self, accepted: io::Result<C>) -> Option<Duration>
    where
        F: Fn(C),
    {
        let Ok(client) = accepted else { return Some(Duration::from_millis(20)) };
        if Arc::strong_count(&self.answer) <= self.most {
            let answer = self.answer.clone();
            drop(std::thread::Builder::new().spawn(move || answer(client)));
        }
        None
    }

    pub(super) fn take_all<C: Send + 'static>(&self, incoming: impl Iterator<Item = io::Result<C>>)
    where
        F: Fn(C),
    {
        incoming.filter_map(|accepted| self.take(accepted)).for_each(std::thread::sleep);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_client_beyond_the_limit_is_hung_up_on() {
        let clerks = Clerks::new(2, |mut client: UnixStream| {
            client.write_all(b"!").unwrap();
            client.read_to_end(&mut Vec::new()).unwrap();
        });
        let visit = || {
            let (mut ours, theirs) = UnixStream::pair().unwrap();
            assert_eq!(clerks.take(Ok(theirs)), None);
            (ours.read(&mut [0]).unwrap(), ours)
        };
        let visits = [visit(), visit(), visit()];
        assert_eq!(visits.map(|(heard, _)| heard), [1, 1, 0]);
    }
}
