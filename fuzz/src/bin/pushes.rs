//! The commands and the pack of a git push.

#![no_main]

use protocols::git::{Commands, Malformed, PackReader};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(commands) = Commands::read(body) else { return };
    let (start, pack) = body.split_at(commands.length);
    assert_eq!(Commands::read(start).as_ref(), Ok(&commands), "the commands depend on what follows them");
    assert_eq!(Commands::read(&start[..start.len() - 1]), Err(Malformed::Unfinished), "a part is taken for the whole");
    assert!(commands.refusal("why").is_none_or(|report| report.ends_with(b"0000")));
    let [whole, cut] = [pack.len().max(1), 3].map(|size| contents(pack, size, commands.hash_length()));
    assert_eq!(whole, cut, "what is scanned depends on how the pack is cut");
});

/// `None` if the server would get no whole pack.
fn contents(pack: &[u8], size: usize, hash_length: usize) -> Option<Vec<u8>> {
    let (mut reader, mut all) = (PackReader::new(hash_length), Vec::new());
    for mut input in pack.chunks(size) {
        while let Some(piece) = reader.next(&mut input).ok()? {
            all.extend(piece.bytes.iter().chain(piece.ends_object.then_some(&0)));
        }
    }
    reader.has_read_all_objects().then_some(all)
}
