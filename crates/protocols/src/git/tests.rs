use std::io::Write;

use super::*;

fn packets(lines: &[&str]) -> Vec<u8> {
    let packet = |line: &&str| if line.is_empty() { "0000".into() } else { format!("{:04x}{line}", line.len() + 4) };
    String::from_iter(lines.iter().map(packet)).into()
}

fn update(name: &str) -> String {
    format!("{} {} refs/heads/{name}", "0".repeat(40), "a".repeat(40))
}

fn names(lines: &[&str]) -> Result<String, Malformed> {
    Commands::read(&packets(lines)).map(|it| Vec::from_iter(it.refs.iter().map(|it| &it.name[11..])).join(" "))
}

#[test]
fn every_command_is_found_or_the_push_is_malformed() {
    let (one, two, shallow) = (update("one"), update("two") + "\n", format!("shallow {}", "b".repeat(40)));
    let first = format!("{one}\0 report-status push-options");
    assert_eq!(names(&[&shallow, &first, &two, "", "ci.skip", ""]).unwrap(), "one two");
    assert_eq!(names(&[&first, ""]), Err(Malformed::Unfinished));
    assert_eq!(names(&[&one, &first, "", ""]), Err(Malformed::Command));
    assert_eq!(names(&[&format!("{one}\n{two}"), ""]), Err(Malformed::Command));
    assert_eq!(names(&[&format!("{one}\0object-format=sha256"), ""]), Err(Malformed::Command));

    let signed =
        |body: &[&str]| names(&[&["push-cert\0 atomic", "nonce 1\n", "\n"], body, &["push-cert-end\n", ""]].concat());
    let signature = "-----BEGIN SSH SIGNATURE-----\n";
    assert_eq!(signed(&[&one, "\n", &two[..9], &two[9..], signature, "abc\n"]).unwrap(), "one two");
    assert_eq!(signed(&[&one, "\n", signature, &two, signature]), Err(Malformed::Command));
    assert_eq!(signed(&[&one, "\n", "-----BEGIN OTHER-----\n", "abc\n"]), Err(Malformed::Command));
}

#[test]
fn options_that_merge_or_change_settings_are_told_from_others() {
    let beyond = |option| {
        let commands = Commands::read(&packets(&[&format!("{}\0push-options", update("a")), "", option, ""])).unwrap();
        commands.option_beyond_its_refs().is_some()
    };
    assert!(
        ["mr.auto_merge", "merge_request.description=Done\\n/merge", "repo.private=false"].map(beyond) == [true; 3]
    );
    assert!(["ci.skip", "merge_request.create", "merge_request.description=/usr/bin"].map(beyond) == [false; 3]);
}

fn pack(objects: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut pack = [&b"PACK\0\0\0\x02"[..], &(objects.len() as u32).to_be_bytes()].concat();
    for (header, content) in objects {
        let mut deflater = flate2::write::ZlibEncoder::new(header.to_vec(), flate2::Compression::fast());
        deflater.write_all(content).unwrap();
        pack.extend(deflater.finish().unwrap());
    }
    [pack, vec![9; 20]].concat()
}

fn contents(pack: &[u8], cut: usize) -> Result<Vec<u8>, Malformed> {
    let (mut reader, mut all) = (PackReader::new(20), Vec::new());
    for mut input in pack.chunks(cut) {
        while let Some(piece) = reader.next(&mut input)? {
            all.extend(piece.bytes.iter().chain(piece.ends_object.then_some(&b'|')));
        }
    }
    reader.has_read_all_objects().then_some(all).ok_or(Malformed::Unfinished)
}

#[test]
fn a_pack_gives_its_objects_and_what_its_deltas_insert_however_it_is_cut() {
    let (large, delta) = (vec![b'x'; 1 << 17], b"\x81\x01\x09\x02ab\x91\x05\x05\x02cd");
    let by_id = [&[0x7c][..], &[0xff; 20]].concat();
    let whole = pack(&[(b"\x33", b"one"), (b"\xb0\x80\x40", &large), (b"\x6c\x81\x00", delta), (&by_id, delta)]);
    for cut in [1, 7, 1 << 20] {
        assert!(contents(&whole, cut).unwrap() == [b"one|", &large[..], b"|abcd|abcd|"].concat());
    }
    assert_eq!(contents(&[&whole[..], b"more"].concat(), 99), Err(Malformed::Pack));
    assert_eq!(contents(&pack(&[(b"\x32", b"one")]), 99), Err(Malformed::Pack));
    assert_eq!(contents(&whole[..whole.len() - 21], 99), Err(Malformed::Unfinished));
}
