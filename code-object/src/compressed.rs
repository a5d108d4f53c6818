//! Compressed offload bundles, versions 1 to 3.

use std::io::Read;

use crate::error::{Error, Result, malformed, within_limit};
use crate::reader::{Reader, Shortfall, end_of};

pub(crate) const MAGIC: &[u8] = b"CCOB";
const MAX_UNCOMPRESSED_SIZE: u64 = 4 << 30;
/// In the header of a Zstandard block.
const LAST_BLOCK: u8 = 1;

enum Method {
    Zlib,
    Zstd,
}

pub(crate) struct Header {
    method: Method,
    payload_start: usize,
    uncompressed_size: usize,
    /// Header and payload together; unknown for version 1 with zlib.
    pub(crate) total_size: Option<usize>,
}

impl Header {
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, Shortfall> {
        let mut reader = Reader::at(bytes, MAGIC.len());
        let version = reader.little(2)?;
        let unsupported = |what| Shortfall::from(Error::Unsupported(what));
        let method = match reader.little(2)? {
            0 => Method::Zlib,
            1 => Method::Zstd,
            other => return Err(unsupported(format!("bundle compression method {other}"))),
        };
        let (total_size, uncompressed_size) = match version {
            1 => (None, reader.little(4)?),
            2 => (Some(reader.little(4)?), reader.little(4)?),
            3 => (Some(reader.little(8)?), reader.little(8)?),
            _ => return Err(unsupported(format!("compressed bundle version {version}"))),
        };
        let _truncated_md5 = reader.take(8)?;
        let what = "a bundle's uncompressed size";
        within_limit(what, uncompressed_size, MAX_UNCOMPRESSED_SIZE)?;
        let payload_start = reader.position();
        let total_size = match (total_size, &method) {
            (Some(size), _) if size < payload_start as u64 => {
                return Err(malformed("a compressed bundle is smaller than its header").into());
            }
            (Some(size), _) => Some(end_of(0, size)?),
            (None, Method::Zstd) => Some(zstd_frame_end(reader)?),
            (None, Method::Zlib) => None,
        };
        Ok(Self {
            method,
            payload_start,
            uncompressed_size: end_of(0, uncompressed_size)?,
            total_size,
        })
    }

    /// The output grows with what the payload yields, not with what the header claims.
    pub(crate) fn decompress(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        let end = self.total_size.unwrap_or(bytes.len());
        let payload = bytes.get(self.payload_start..end);
        let payload = payload.ok_or(Shortfall::Needs(end))?;
        let size = self.uncompressed_size;
        match self.method {
            Method::Zlib => {
                let plain = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(payload, size);
                of_stated_size(plain.map_err(malformed)?, size)
            }
            Method::Zstd => zstd(payload, size),
        }
    }

    /// What the first block of a Zstandard payload holds. The decoder yields nothing until its
    /// window is full, so it is given a frame that ends with that block.
    pub(crate) fn first_block(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut reader = Reader::at(bytes, self.payload_start);
        let checksum_size = zstd_frame_header(&mut reader).ok()?;
        let block = reader.position() - self.payload_start;
        zstd_block(&mut reader).ok()?;
        let mut frame = bytes[self.payload_start..reader.position()].to_vec();
        frame[block] |= LAST_BLOCK;
        frame.resize(frame.len() + checksum_size, 0);
        let mut decoder = ruzstd::decoding::StreamingDecoder::new(&*frame).ok()?;
        let mut plain = Vec::new();
        decoder.read_to_end(&mut plain).ok().map(|_| plain)
    }
}

/// The contents of one Zstandard frame, which are said to have this size.
pub(crate) fn zstd(frame: &[u8], size: usize) -> Result<Vec<u8>> {
    let decoder = ruzstd::decoding::StreamingDecoder::new(frame).map_err(malformed)?;
    let mut plain = Vec::new();
    let read = decoder
        .take((size as u64).saturating_add(1))
        .read_to_end(&mut plain);
    read.map_err(malformed)
        .and_then(|_| of_stated_size(plain, size))
}

fn of_stated_size(plain: Vec<u8>, size: usize) -> Result<Vec<u8>> {
    match plain.len() == size {
        true => Ok(plain),
        false => Err(malformed("a bundle does not decompress to its stated size")),
    }
}

/// Steps over one Zstandard frame (RFC 8878, 3.1.1) without decoding it.
fn zstd_frame_end(mut reader: Reader<'_>) -> Result<usize, Shortfall> {
    let checksum_size = zstd_frame_header(&mut reader)?;
    while !zstd_block(&mut reader)? {}
    Ok(reader.position() + checksum_size)
}

/// Steps over a frame's header, and gives the size of the checksum after its blocks.
fn zstd_frame_header(reader: &mut Reader<'_>) -> Result<usize, Shortfall> {
    if reader.little(4)? != 0xfd2f_b528 {
        return Err(malformed("a compressed bundle holds no Zstandard frame").into());
    }
    let descriptor = reader.little(1)? as usize;
    let single_segment = descriptor as u64 >> 5 & 1;
    let window = 1 - single_segment;
    let dictionary = [0, 1, 2, 4][descriptor & 3];
    let content_size = [single_segment, 2, 4, 8][descriptor >> 6];
    reader.take(window + dictionary + content_size)?;
    Ok(if descriptor & 4 != 0 { 4 } else { 0 })
}

/// Steps over a block, and says whether it was the frame's last.
fn zstd_block(reader: &mut Reader<'_>) -> Result<bool, Shortfall> {
    const RUN_LENGTH_BLOCK: u64 = 1;
    let block = reader.little(3)?;
    let run_length = block >> 1 & 3 == RUN_LENGTH_BLOCK;
    reader.take(if run_length { 1 } else { block >> 3 })?;
    Ok(block as u8 & LAST_BLOCK != 0)
}
