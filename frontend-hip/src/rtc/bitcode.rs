//! The processors that LLVM bitcode was built for, read without LLVM.
//!
//! A function's attributes are records of 6-bit variable-width integers, one for each character,
//! which start at any bit. Bundles and archives hold their bitcode as it is.

const ATTRIBUTE: &[u8] = b"target-cpu\0";
const CHUNK_BITS: usize = 6;
const MORE: u8 = 1 << (CHUNK_BITS - 1);

/// The value of each `target-cpu` attribute in `bytes`.
pub(super) fn processors(bytes: &[u8]) -> Vec<String> {
    let value_at = |start| {
        let mut text = characters(bytes, start);
        let is_attribute = ATTRIBUTE.iter().all(|&byte| text.next() == Some(byte));
        is_attribute.then(|| text.take_while(|&byte| byte != 0).map(char::from).collect())
    };
    (0..bytes.len() * 8).filter_map(value_at).collect()
}

/// The characters from bit `start` on, up to the first integer that is none.
fn characters(bytes: &[u8], start: usize) -> impl Iterator<Item = u8> {
    let mut chunks = (start..).step_by(CHUNK_BITS).map_while(|bit| {
        let pair = u16::from_le_bytes(*bytes.get(bit / 8..)?.first_chunk()?);
        Some((pair >> (bit % 8)) as u8 & (2 * MORE - 1))
    });
    std::iter::from_fn(move || match chunks.next()? {
        low if low < MORE => Some(low),
        low => chunks
            .next()?
            .checked_mul(MORE)
            .map(|high| high | (low - MORE)),
    })
}
