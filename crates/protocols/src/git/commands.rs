//! The pkt-lines with which a push begins, and the status report that answers them. See `gitprotocol-pack(5)`.

use policy::RefUpdate;

/// Of all that comes before the pack.
pub const MAX_COMMANDS: usize = 16 << 20;
/// The most data in one packet of the narrower side band.
const MAX_BAND: usize = 995;

/// Why a push cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is cut short")]
    Unfinished,
    #[error("its commands are not as git writes them")]
    Command,
    #[error("its commands take more than 16 MiB")]
    TooLarge,
    #[error("its pack is broken")]
    Pack,
    #[error("it is compressed in a way that is not known")]
    Compression,
}

#[derive(Debug, Default, PartialEq)]
pub struct Commands {
    pub refs: Vec<RefUpdate>,
    pub options: Vec<String>,
    capabilities: Vec<String>,
    /// Where the pack begins.
    pub length: usize,
}

struct Packets<'a>(&'a [u8]);

impl<'a> Packets<'a> {
    /// `None` is a flush.
    fn next(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let mut length = [0; 2];
        hex::decode_to_slice(self.0.split_off(..4).ok_or(Malformed::Unfinished)?, &mut length)
            .or(Err(Malformed::Command))?;
        match usize::from(u16::from_be_bytes(length)) {
            0 => Ok(None),
            ..=4 | 65521.. => Err(Malformed::Command),
            length => self.0.split_off(..length - 4).map(Some).ok_or(Malformed::Unfinished),
        }
    }
}

impl Commands {
    /// From the start of a request's body.
    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut packets, mut commands) = (Packets(bytes), Self::default());
        while let Some(line) = packets.next()? {
            let line = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
            let (line, capabilities) = line.split_once('\0').map_or((&*line, None), |(line, rest)| (line, Some(rest)));
            // Servers differ on whether a later line may change how the rest is read.
            if capabilities.is_some() && !(commands.refs.is_empty() && commands.capabilities.is_empty()) {
                return Err(Malformed::Command);
            }
            commands.capabilities.extend(capabilities.into_iter().flat_map(str::split_whitespace).map(String::from));
            match line.strip_prefix("shallow ") {
                Some(id) if is_object_id(id) && capabilities.is_none() => {}
                _ if line == "push-cert" && commands.refs.is_empty() => commands.read_certificate(&mut packets)?,
                _ => commands.refs.push(ref_update(line)?),
            }
        }
        while !commands.refs.is_empty()
            && commands.has("push-options")
            && let Some(option) = packets.next()?
        {
            commands.options.push(String::from_utf8_lossy(option).trim_end_matches('\n').into());
        }
        let hash = commands.hash_length();
        if commands.refs.iter().any(|update| update.old.len() != 2 * hash || update.new.len() != 2 * hash) {
            return Err(Malformed::Command);
        }
        Ok(Self { length: bytes.len() - packets.0.len(), ..commands })
    }

    /// A signed push has its commands between the certificate's first empty line and its signature. A server joins the
    /// packets first, and takes the last signature, so there must be just one.
    fn read_certificate(&mut self, packets: &mut Packets<'_>) -> Result<(), Malformed> {
        let mut certificate = Vec::new();
        loop {
            match packets.next()?.filter(|line| !line.contains(&0)).ok_or(Malformed::Command)? {
                b"push-cert-end\n" => break,
                line => certificate.extend_from_slice(line),
            }
        }
        let certificate = String::from_utf8_lossy(&certificate);
        let (_, rest) = certificate.split_once("\n\n").ok_or(Malformed::Command)?;
        let (updates, signature) = rest.split_once("\n-----BEGIN ").ok_or(Malformed::Command)?;
        let mut lines = signature.split('\n');
        let is_known = ["PGP SIGNATURE-----", "PGP MESSAGE-----", "SIGNED MESSAGE-----", "SSH SIGNATURE-----"]
            .contains(&lines.next().unwrap_or_default());
        if !is_known || lines.any(|line| line.starts_with("-----BEGIN") || ref_update(line).is_ok()) {
            return Err(Malformed::Command);
        }
        updates.split('\n').try_for_each(|line| ref_update(line).map(|update| self.refs.push(update)))
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    /// Of an object's id, in bytes.
    pub fn hash_length(&self) -> usize {
        if self.has("object-format=sha256") { 32 } else { 20 }
    }

    pub fn has_pack(&self) -> bool {
        !self.refs.iter().all(RefUpdate::is_deletion)
    }

    /// The answer that refuses every ref. `None` if the client asked for no report.
    pub fn refusal(&self, why: &str) -> Option<Vec<u8>> {
        let packet = |data: &[u8]| [format!("{:04x}", data.len() + 4).as_bytes(), data].concat();
        let why = why.replace(char::is_control, " ");
        let mut report = packet(b"unpack ok\n");
        for update in &self.refs {
            let line = format!("ng {} {why}", update.name);
            report.extend(packet(format!("{}\n", &line[..line.floor_char_boundary(65000)]).as_bytes()));
        }
        report.extend(b"0000");
        if self.has("side-band-64k") || self.has("side-band") {
            report = report.chunks(MAX_BAND).flat_map(|data| packet(&[&[1], data].concat())).chain(*b"0000").collect();
        }
        (self.has("report-status") || self.has("report-status-v2")).then_some(report)
    }
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn ref_update(line: &str) -> Result<RefUpdate, Malformed> {
    match Vec::from_iter(line.splitn(3, ' '))[..] {
        [old, new, name] if is_object_id(old) && is_object_id(new) && !name.contains(char::is_control) => {
            Ok(RefUpdate { name: name.into(), old: old.into(), new: new.into() })
        }
        _ => Err(Malformed::Command),
    }
}
