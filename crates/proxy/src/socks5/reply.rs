//! The replies to a SOCKS5 request.

use std::io::ErrorKind;

use crate::stop::Stop;

pub(super) const VERSION: u8 = 5;

#[derive(Clone, Copy)]
pub(super) enum Code {
    Succeeded = 0,
    Failure = 1,
    NotAllowed = 2,
    NetworkUnreachable = 3,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    TimedOut = 6,
    CommandNotSupported = 7,
    AddressNotSupported = 8,
}

pub(crate) const SUCCESS: [u8; 10] = reply(Code::Succeeded);

/// The address from which the door connects is not the client's to know, so it is all zeros.
pub(super) const fn reply(code: Code) -> [u8; 10] {
    [VERSION, code as u8, 0, 1, 0, 0, 0, 0, 0, 0]
}

pub(crate) fn refusal(stop: &Stop) -> Vec<u8> {
    let code = match stop {
        Stop::Refused(_) | Stop::BadRequest(_) => Code::NotAllowed,
        Stop::Unreachable(_, ErrorKind::ConnectionRefused) => Code::ConnectionRefused,
        Stop::Unreachable(_, ErrorKind::NetworkUnreachable) => Code::NetworkUnreachable,
        Stop::Unreachable(_, ErrorKind::TimedOut) => Code::TimedOut,
        Stop::Unreachable(..) => Code::HostUnreachable,
        Stop::HungUp => Code::Failure,
    };
    reply(code).into()
}
