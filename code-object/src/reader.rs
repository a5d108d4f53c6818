//! Bounds-checked reading that can say how many bytes it lacked.

use crate::error::{Error, malformed};

/// Why a header could not be read from a prefix of its file.
pub(crate) enum Shortfall {
    /// The file must be at least this long.
    Needs(usize),
    Invalid(Error),
}

impl From<Error> for Shortfall {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

#[doc(hidden)]
impl From<Shortfall> for Error {
    fn from(shortfall: Shortfall) -> Self {
        match shortfall {
            Shortfall::Needs(length) => malformed(format!("it ends before byte {length}")),
            Shortfall::Invalid(error) => error,
        }
    }
}

/// The end of `size` bytes at `offset`, if any file could be that long.
pub(crate) fn end_of(offset: u64, size: u64) -> Result<usize, Error> {
    offset
        .checked_add(size)
        .and_then(|end| isize::try_from(end).ok())
        .map(isize::unsigned_abs)
        .ok_or_else(|| malformed("an offset or size is past the end of any file"))
}

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn at(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position }
    }

    pub(crate) fn position(&self) -> usize {
        self.position
    }

    pub(crate) fn take(&mut self, count: u64) -> Result<&'a [u8], Shortfall> {
        let end = end_of(self.position as u64, count)?;
        let taken = self.bytes.get(self.position..end);
        self.position = end;
        taken.ok_or(Shortfall::Needs(end))
    }

    /// A little-endian integer of `width` bytes.
    pub(crate) fn little(&mut self, width: u64) -> Result<u64, Shortfall> {
        Ok(self.take(width)?.iter().rev().fold(0, push_byte))
    }

    /// A big-endian integer of `width` bytes.
    pub(crate) fn big(&mut self, width: u64) -> Result<u64, Shortfall> {
        Ok(self.take(width)?.iter().fold(0, push_byte))
    }
}

fn push_byte(value: u64, byte: &u8) -> u64 {
    value << 8 | u64::from(*byte)
}
