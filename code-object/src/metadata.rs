//! An index over the MessagePack metadata, so that a kernel is decoded only when asked for.

use bytes::Bytes;
use rmp::Marker;

use crate::Kernel;
use crate::error::{Result, malformed};
use crate::reader::Reader;

/// Unknown fields may nest this deep in a kernel's map.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) kernels: Vec<IndexedKernel>,
    pub(crate) printf_formats: Vec<String>,
}

pub(crate) struct IndexedKernel {
    pub(crate) name: String,
    pub(crate) has_runtime_handle: bool,
    pub(crate) description: Description,
}

pub(crate) enum Description {
    /// The kernel's map.
    Packed(Bytes),
    Decoded(Box<Kernel>),
}

impl IndexedKernel {
    pub(crate) fn decode(&self) -> Result<Kernel> {
        match &self.description {
            Description::Packed(map) => unpack(map),
            Description::Decoded(kernel) => Ok(Kernel::clone(kernel)),
        }
    }
}

impl Index {
    /// Indexes one note.
    pub(crate) fn read(note: &Bytes) -> Result<Self> {
        let mut values = Values(Reader::at(note, 0));
        let mut index = Self::default();
        for _ in 0..values.map()? {
            match values.string()? {
                b"amdhsa.kernels" => {
                    for _ in 0..values.array()? {
                        index.kernels.push(values.kernel(note)?);
                    }
                }
                b"amdhsa.printf" => {
                    for _ in 0..values.array()? {
                        index.printf_formats.push(values.text()?);
                    }
                }
                _ => values.skip()?,
            }
        }
        Ok(index)
    }
}

fn unpack(map: &[u8]) -> Result<Kernel> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(map);
    deserializer.set_max_depth(MAX_DEPTH);
    serde::Deserialize::deserialize(&mut deserializer)
        .map_err(|error| malformed(format!("kernel metadata: {error}")))
}

/// The head of one MessagePack value.
enum Token<'a> {
    Map(u64),
    Array(u64),
    String(&'a [u8]),
    Other,
}

struct Values<'a>(Reader<'a>);

impl<'a> Values<'a> {
    fn token(&mut self) -> Result<Token<'a>> {
        let reader = &mut self.0;
        let (length, is_string) = match Marker::from_u8(reader.big(1)? as u8) {
            Marker::FixMap(count) => return Ok(Token::Map(count.into())),
            Marker::Map16 => return Ok(Token::Map(reader.big(2)?)),
            Marker::Map32 => return Ok(Token::Map(reader.big(4)?)),
            Marker::FixArray(count) => return Ok(Token::Array(count.into())),
            Marker::Array16 => return Ok(Token::Array(reader.big(2)?)),
            Marker::Array32 => return Ok(Token::Array(reader.big(4)?)),
            Marker::FixStr(length) => (length.into(), true),
            Marker::Str8 | Marker::Bin8 => (reader.big(1)?, true),
            Marker::Str16 | Marker::Bin16 => (reader.big(2)?, true),
            Marker::Str32 | Marker::Bin32 => (reader.big(4)?, true),
            Marker::FixPos(_) | Marker::FixNeg(_) => (0, false),
            Marker::Null | Marker::True | Marker::False => (0, false),
            Marker::U8 | Marker::I8 => (1, false),
            Marker::U16 | Marker::I16 => (2, false),
            Marker::U32 | Marker::I32 | Marker::F32 => (4, false),
            Marker::U64 | Marker::I64 | Marker::F64 => (8, false),
            other => return Err(malformed(format!("the metadata holds a {other:?} value"))),
        };
        let bytes = reader.take(length)?;
        Ok(if is_string {
            Token::String(bytes)
        } else {
            Token::Other
        })
    }

    fn map(&mut self) -> Result<u64> {
        match self.token()? {
            Token::Map(count) => Ok(count),
            _ => Err(malformed("the metadata lacks a map")),
        }
    }

    fn array(&mut self) -> Result<u64> {
        match self.token()? {
            Token::Array(count) => Ok(count),
            _ => Err(malformed("the metadata lacks an array")),
        }
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        match self.token()? {
            Token::String(bytes) => Ok(bytes),
            _ => Err(malformed("the metadata lacks a string")),
        }
    }

    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.string()?).into_owned())
    }

    fn skip(&mut self) -> Result<()> {
        let mut pending = 1u64;
        while pending > 0 {
            let children = match self.token()? {
                Token::Map(count) => 2 * count,
                Token::Array(count) => count,
                Token::String(_) | Token::Other => 0,
            };
            pending = (pending - 1).saturating_add(children);
        }
        Ok(())
    }

    fn kernel(&mut self, note: &Bytes) -> Result<IndexedKernel> {
        let start = self.0.position();
        let (mut name, mut has_runtime_handle) = (String::new(), false);
        for _ in 0..self.map()? {
            match self.string()? {
                b".name" => name = self.text()?,
                key => {
                    has_runtime_handle |= key == b".device_enqueue_symbol";
                    self.skip()?;
                }
            }
        }
        if name.is_empty() {
            return Err(malformed("a kernel has no name"));
        }
        Ok(IndexedKernel {
            name,
            has_runtime_handle,
            description: Description::Packed(note.slice(start..self.0.position())),
        })
    }
}
