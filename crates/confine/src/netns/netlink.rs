//! Just enough netlink to send a few fixed messages and hear whether they were taken.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// A run of attributes.
#[derive(Clone, Default)]
pub(super) struct Attributes(Vec<u8>);

impl Attributes {
    pub(super) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    /// A number as nftables wants it: big-endian.
    pub(super) fn number(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(super) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    pub(super) fn nested(self, kind: u16, inner: &Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}

/// Messages that are sent together.
#[derive(Default)]
pub(super) struct Batch(Vec<u8>);

impl Batch {
    pub(super) fn push(&mut self, kind: u16, flags: i32, header: &[u8], attributes: &Attributes) {
        self.0.extend(((16 + header.len() + attributes.0.len()) as u32).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        self.0.extend([0; 8]); // sequence number and sender
        self.0.extend(header);
        self.0.extend(&attributes.0);
    }
}

pub(super) struct Netlink(OwnedFd);

impl Netlink {
    pub(super) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// The kernel does the work within the send, and answers only what failed.
    pub(super) fn send(&self, batch: &Batch) -> io::Result<()> {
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
