//! Just enough netlink to send a few fixed messages and read the answers.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// A run of attributes.
#[derive(Clone, Default)]
pub(crate) struct Attributes(Vec<u8>);

impl Attributes {
    pub(crate) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    /// A number as nftables wants it: big-endian.
    pub(crate) fn number(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(crate) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    pub(crate) fn nested(self, kind: u16, inner: &Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}

/// The value of one attribute in a run of them.
pub(crate) fn attribute(attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    each_attribute(attributes).find(|(kind, _)| *kind == wanted).map(|(_, value)| value)
}

/// The kind and the value of each.
pub(crate) fn each_attribute(mut attributes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & !(libc::NLA_F_NESTED as u16), value))
    })
}

/// Messages that are sent together.
#[derive(Default)]
pub(crate) struct Batch(Vec<u8>);

impl Batch {
    pub(crate) fn push(&mut self, kind: u16, flags: i32, header: &[u8], attributes: &Attributes) {
        self.0.extend(((16 + header.len() + attributes.0.len()) as u32).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        self.0.extend([0; 8]); // sequence number and sender
        self.0.extend(header);
        self.0.extend(&attributes.0);
    }
}

#[derive(Debug)]
pub(crate) struct Netlink(pub OwnedFd);

impl Netlink {
    pub(crate) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// The body of each message in the answer to one request. What is not found gives none.
    pub(crate) fn ask(&self, batch: &Batch, many: bool) -> io::Result<Vec<Vec<u8>>> {
        net::send(&self.0, &batch.0, SendFlags::empty())?;
        let (mut bodies, mut room) = (Vec::new(), vec![0; 32 * 1024]);
        loop {
            let (length, _) = net::recv(&self.0, &mut room, RecvFlags::empty())?;
            let mut rest = &room[..length];
            while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
                let length = u32::from_ne_bytes([a, b, c, d]) as usize;
                let body = rest.get(16..length).ok_or(io::ErrorKind::InvalidData)?;
                if let libc::NLMSG_DONE | libc::NLMSG_ERROR = u16::from_ne_bytes([e, f]).into() {
                    return match body.first_chunk().map_or(0, |code| -i32::from_ne_bytes(*code)) {
                        errno if errno == 0 || (errno == libc::ENOENT && !many) => Ok(bodies),
                        errno => Err(io::Error::from_raw_os_error(errno)),
                    };
                }
                bodies.push(body.to_vec());
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
            if !many {
                return Ok(bodies);
            }
        }
    }

    /// The kernel does the work within the send, and answers only what failed.
    pub(crate) fn send(&self, batch: &Batch) -> io::Result<()> {
        net::send(&self.0, &batch.0, SendFlags::empty())?;
        let mut answer = [0u8; 20];
        match net::recv(&self.0, &mut answer, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => {
                Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]])))
            }
        }
    }
}
