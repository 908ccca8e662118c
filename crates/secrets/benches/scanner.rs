//! How fast the scanner reads ordinary text on one core, beside SHA-256 of the same bytes.

use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use secrets::{Scanner, StreamScanner};

fn megabytes_a_second(text: &[u8], mut read: impl FnMut(&[u8])) -> f64 {
    let mut round = || {
        let began = Instant::now();
        text.chunks(16 * 1024).for_each(&mut read);
        text.len() as f64 / 1e6 / began.elapsed().as_secs_f64()
    };
    let mut rounds = [(); 5].map(|()| round());
    rounds.sort_by(f64::total_cmp);
    rounds[2]
}

fn main() -> std::io::Result<()> {
    let text = [include_str!("../../../LICENSE-APACHE"), include_str!("../src/vault.rs")].concat().repeat(4000);
    let withheld =
        (0..20).map(|n| (format!("SECRET_{n}"), hex::encode(ring::digest::digest(&ring::digest::SHA256, &[n])).into()));
    let (mut stream, mut found) = (StreamScanner::new(Arc::new(Scanner::knowing(withheld))), Vec::new());
    let scanner = megabytes_a_second(text.as_bytes(), |chunk| drop(black_box(stream.push(chunk, &mut found))));
    let peer =
        megabytes_a_second(text.as_bytes(), |chunk| _ = black_box(ring::digest::digest(&ring::digest::SHA256, chunk)));
    writeln!(std::io::stdout(), "scanner {scanner:.0} MB/s, SHA-256 {peer:.0} MB/s, ratio {:.2}", scanner / peer)
}
