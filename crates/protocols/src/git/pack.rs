//! Reads the contents of a pack's objects as it streams, in constant memory. See `gitformat-pack(5)`.

use flate2::{Decompress, FlushDecompress, Status};

use super::commands::Malformed;

const PIECE: usize = 64 * 1024;
/// An object's header: its size, and then the id or the offset of a delta's base.
const MAX_HEADER: usize = 64;

/// Some of an object's content.
#[derive(Debug, Default)]
pub struct Piece<'a> {
    /// Of a delta, just the bytes that it inserts.
    pub bytes: &'a [u8],
    pub is_of_delta: bool,
    pub ends_object: bool,
}

pub struct PackReader {
    hash_length: usize,
    state: State,
    header: Vec<u8>,
    objects_left: u32,
    inflater: Decompress,
    piece: Box<[u8]>,
    /// The last piece was full, so the inflater may hold more.
    may_hold_more: bool,
}

#[derive(Clone, Copy)]
enum State {
    PackHeader,
    ObjectHeader,
    Content {
        size: u64,
        delta: Option<Delta>,
    },
    /// So many bytes of the checksum are still to come.
    Trailer(usize),
}

/// Where a delta's instructions stand.
#[derive(Clone, Copy)]
enum Delta {
    /// So many of its two sizes are still to come.
    Sizes(u8),
    Instruction,
    /// So many bytes of a copy's offset and length.
    Copy(u32),
    Insert(u8),
}

impl PackReader {
    pub fn new(hash_length: usize) -> Self {
        let (inflater, piece) = (Decompress::new(true), vec![0; PIECE].into());
        Self {
            hash_length,
            state: State::PackHeader,
            header: Vec::new(),
            objects_left: 0,
            inflater,
            piece,
            may_hold_more: false,
        }
    }

    /// Whether every object has been read. Only the checksum follows.
    pub fn has_read_all_objects(&self) -> bool {
        matches!(self.state, State::Trailer(_))
    }

    /// Takes some bytes from the front of `input`. `None` once it needs more.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Piece<'_>>, Malformed> {
        loop {
            match self.state {
                _ if input.is_empty() && !self.may_hold_more => return Ok(None),
                State::Content { size, delta } => return self.inflate(input, size, delta).map(Some),
                State::Trailer(left) => {
                    self.state = State::Trailer(left.checked_sub(std::mem::take(input).len()).ok_or(Malformed::Pack)?)
                }
                State::PackHeader | State::ObjectHeader => {
                    self.header.extend(input.split_off_first());
                    self.read_header()?;
                }
            }
        }
    }

    fn next_object(&mut self) {
        self.header.clear();
        self.state = self.objects_left.checked_sub(1).map_or(State::Trailer(self.hash_length), |_| State::ObjectHeader);
        self.objects_left = self.objects_left.saturating_sub(1);
    }

    /// Moves on if the header is whole.
    fn read_header(&mut self) -> Result<(), Malformed> {
        if let State::PackHeader = self.state {
            match self.header[..] {
                [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, a, b, c, d] => {
                    self.objects_left = u32::from_be_bytes([a, b, c, d])
                }
                _ => return if self.header.len() < 12 { Ok(()) } else { Err(Malformed::Pack) },
            }
            self.next_object();
            return Ok(());
        }
        let is_last = |byte: &u8| byte & 0x80 == 0;
        let (size, base) = match self.header.iter().position(is_last) {
            _ if self.header.len() > MAX_HEADER => return Err(Malformed::Pack),
            Some(end @ ..9) => self.header.split_at(end + 1),
            Some(_) => return Err(Malformed::Pack),
            None => return Ok(()),
        };
        let delta = match size[0] >> 4 & 7 {
            1..=4 => None,
            6 if base.last().is_some_and(is_last) => Some(Delta::Sizes(2)),
            7 if base.len() == self.hash_length => Some(Delta::Sizes(2)),
            6 | 7 => return Ok(()),
            _ => return Err(Malformed::Pack),
        };
        let high = size[1..].iter().rev().fold(0, |size, byte| size << 7 | u64::from(byte & 0x7f));
        self.state = State::Content { size: high << 4 | u64::from(size[0] & 15), delta };
        self.inflater.reset(true);
        Ok(())
    }

    fn inflate(&mut self, input: &mut &[u8], size: u64, mut delta: Option<Delta>) -> Result<Piece<'_>, Malformed> {
        let before = (self.inflater.total_in(), self.inflater.total_out());
        let status =
            self.inflater.decompress(input, &mut self.piece, FlushDecompress::None).or(Err(Malformed::Pack))?;
        let (used, made) =
            ((self.inflater.total_in() - before.0) as usize, (self.inflater.total_out() - before.1) as usize);
        let ends_object = status == Status::StreamEnd;
        let has_its_size =
            if ends_object { self.inflater.total_out() == size } else { self.inflater.total_out() <= size };
        if !has_its_size || (used + made == 0 && !input.is_empty()) {
            return Err(Malformed::Pack);
        }
        *input = &input[used..];
        self.may_hold_more = made == PIECE && !ends_object;
        let length = delta.as_mut().map_or(made, |delta| delta.keep_inserts(&mut self.piece[..made]));
        self.state = State::Content { size, delta };
        if ends_object {
            self.next_object();
        }
        Ok(Piece { bytes: &self.piece[..length], is_of_delta: delta.is_some(), ends_object })
    }
}

impl Delta {
    /// Moves the inserted bytes to the front, and returns how many there are. A long insert is cut into many, so they
    /// are joined.
    fn keep_inserts(&mut self, bytes: &mut [u8]) -> usize {
        let mut kept = 0;
        for at in 0..bytes.len() {
            let byte = bytes[at];
            if let Self::Insert(_) = self {
                bytes[kept] = byte;
                kept += 1;
            }
            *self = match *self {
                Self::Sizes(left) if byte & 0x80 != 0 => Self::Sizes(left),
                Self::Sizes(1) | Self::Copy(1) | Self::Insert(1) => Self::Instruction,
                Self::Sizes(left) => Self::Sizes(left - 1),
                Self::Copy(left) => Self::Copy(left - 1),
                Self::Insert(left) => Self::Insert(left - 1),
                Self::Instruction if byte & 0x7f == 0 => Self::Instruction,
                Self::Instruction if byte & 0x80 != 0 => Self::Copy((byte & 0x7f).count_ones()),
                Self::Instruction => Self::Insert(byte),
            };
        }
        kept
    }
}
